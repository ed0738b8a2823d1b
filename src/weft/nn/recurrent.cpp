// LSTM and GRU. The input's part of the gates is an ordinary product over all times.

#include <fmt/core.h>

#include <cmath>

#include "weft/base/error.hpp"
#include "weft/nn/sequences.hpp"
#include "weft/ops/sequences.hpp"

namespace weft::nn {
namespace {

using ops::Cell;

// `suffix` is as "_l0_reverse".
Val one_direction(const LayerCall& call, Cell cell, Val x, Val lengths, const std::string& suffix,
                  bool reverse) {
  const Index width = call.attrs.integer("features");
  const Index gates = ops::gate_count(cell) * width;
  const ops::Init initial{ops::Init::Kind::uniform, 1 / std::sqrt(static_cast<double>(width))};
  const Val of_input = call.weight(".weight_ih" + suffix, {gates, x.extent(2)}, initial);
  const Val of_state = call.weight(".weight_hh" + suffix, {gates, width}, initial);
  Val input_bias;
  Val state_bias;
  if (call.attrs.flag("bias")) {
    input_bias = call.parameter(".bias_ih" + suffix, {gates}, initial);
    state_bias = call.parameter(".bias_hh" + suffix, {gates}, initial);
    if (cell == Cell::lstm) input_bias = input_bias + std::exchange(state_bias, {});
  } else if (cell == Cell::gru) {
    state_bias = ops::constant(call.builder, 0, x.dtype(), {gates});
  }
  const Val product = ops::matmul(x, of_input, {.transpose_b = true});
  return ops::recurrent(cell, input_bias ? product + input_bias : product, of_state, lengths,
                        state_bias, reverse);
}

Val joined(const std::vector<Val>& parts) {
  return parts.size() == 1 ? parts[0] : ops::concat(parts, parts[0].ndim() - 1);
}

template <Cell cell>
Val recurrent(LayerCall& call) {
  Val x = call.real();
  expect_dims(x, 3, 3, "[batch, time, features]");
  const Index layers = call.attrs.integer("layers");
  const double p = call.attrs.number("dropout");
  const bool both = call.attrs.flag("bidirectional");
  const bool reverse = call.attrs.flag("reverse");
  if (both && reverse) throw InputError("'reverse' does not go with 'bidirectional'");
  if (p > 0 && layers == 1)
    throw InputError("'dropout' acts between 'layers', and there is only one");
  const std::optional<Ragged> ragged = heed_time(call);
  const Val lengths = time_lengths(call);
  std::vector<Val> directions;
  for (Index layer = 0; layer < layers; ++layer) {
    if (layer > 0 && p > 0 && call.mode.training)
      x = ops::dropout(x, p, fmt::format("{}.{}", call.name, layer));
    const std::string suffix = fmt::format("_l{}", layer);
    directions = {mark(one_direction(call, cell, x, lengths, suffix, reverse), ragged)};
    if (both)
      directions.push_back(
          mark(one_direction(call, cell, x, lengths, suffix + "_reverse", true), ragged));
    x = joined(directions);
  }
  for (int d = 0; d < length(directions); ++d)
    directions[d] = end_of(directions[d], lengths, d == 0 && !reverse);
  call.builder.name(joined(directions), call.name + ".final");
  return x;
}

}  // namespace

LayerTable recurrent_layers() {
  using namespace field;
  const Fields fields{integer("features", kCount).required(),
                      integer("layers", {.lo = 1, .hi = 1000}).or_else(Index{1}),
                      flag("bidirectional", false),
                      flag("reverse", false),
                      number("dropout", kFraction).or_else(0.0),
                      flag("bias", true),
                      nested("init")};
  return {{"lstm", recurrent<Cell::lstm>, fields}, {"gru", recurrent<Cell::gru>, fields}};
}

}  // namespace weft::nn
