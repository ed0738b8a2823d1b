// Layers that turn each sequence into one entry.

#include "weft/base/error.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

Val sequence_pool(LayerCall& call) {
  expect_dims(call.operands[0], 2, kMaxDims, "[batch, time, ...]");
  const std::string& mode = call.attrs.text("mode");
  const Val lengths = time_lengths(call);
  if (mode == "first" || mode == "last") return end_of(call.real(), lengths, mode == "last");
  if (mode == "mean") return reduce_within(call, Reduction::mean, {1}, false);
  if (mode == "max") return reduce_within(call, Reduction::max, {1}, false);
  const Val sum = reduce_within(call, Reduction::sum, {1}, false);
  if (mode == "sum") return sum;
  return sum / along(ops::apply(Fn::sqrt, {ops::at_least(lengths, 1)}), 0, sum.ndim());
}

Val lengths(LayerCall& call) {
  const std::optional<Ragged> ragged = heed_lengths_of_any(call);
  if (!ragged) throw InputError("its input has no ragged dim");
  return lengths_of(call, *ragged);
}

}  // namespace

LayerTable sequence_layers() {
  using namespace field;
  return {
      {"sequence_pool",
       sequence_pool,
       {choice("mode", {"mean", "sum", "sqrt", "max", "first", "last"})}},
      {"lengths", lengths},
  };
}

}  // namespace weft::nn
