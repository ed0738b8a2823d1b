// The losses, decoders and metric for labelling sequences: CTC, and a linear-chain CRF.

#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/nn/logits.hpp"
#include "weft/nn/sequences.hpp"
#include "weft/ops/sequences.hpp"

namespace weft::nn {
namespace {

Val scores_operand(const LayerCall& call) {
  const Val x = call.real(0);
  expect_dims(x, 3, 3, "[batch, time, classes]");
  check_classes(x, x.extent(2));
  return x;
}

Index blank_of(const LayerCall& call, Val logits) {
  const Index blank = call.attrs.integer("blank");
  if (blank >= logits.extent(2)) {
    throw InputError(
        fmt::format("'blank' is {}, but there are {} classes", blank, logits.extent(2)));
  }
  return blank;
}

Val mean_over_samples(const LayerCall& call, Val losses) {
  const Val count = ops::scalar(losses, static_cast<double>(losses.extent(0)));
  return total(losses) / call.name_count(count);
}

Val ctc(LayerCall& call) {
  const Val logits = scores_operand(call);
  const Index blank = blank_of(call, logits);
  const Val labels = ops::cast(call.indices(1, logits.extent(2)), logits.dtype());
  call.index_uses.back().reserved = blank;
  expect_dims(labels, 2, 2, "labels of the form [batch, count]");
  const Val lengths = time_lengths(call, 0);
  const Val label_lengths = time_lengths(call, 1);
  Val losses = ops::ctc(log_softmax(logits), labels, lengths, label_lengths, blank);
  if (call.attrs.flag("zero_infinity")) {
    losses = ops::where(1.0 - ops::apply(Fn::equal, {losses, ops::scalar(losses, kInfinity)}),
                        losses, 0);
  }
  return mean_over_samples(call, losses / ops::at_least(label_lengths, 1));
}

Val ctc_decode(LayerCall& call) {
  const Val logits = scores_operand(call);
  const Val lengths = time_lengths(call);
  const ops::Decoded decoded =
      ops::ctc_collapse(first_largest(logits), lengths, blank_of(call, logits));
  const Index longest = longest_extent(call.operands[0], 1);
  return mark(decoded.labels, Ragged{1, add_lengths(decoded.lengths, call.name, longest)});
}

Val error_rate(LayerCall& call) {
  for (const Val operand : call.operands) {
    if (is_float(operand.dtype()) || operand.ndim() != 2) {
      throw InputError(
          fmt::format("it compares integers of the form [batch, count], such as a "
                      "decoder's, but got {}",
                      to_string(operand.type())));
    }
  }
  const Val guess = call.real(0);
  const Val truth = call.real(1);
  const Val guess_lengths = time_lengths(call, 0);
  const Val true_lengths = time_lengths(call, 1);
  const Val count = call.name_count(total(true_lengths));
  const Val errors = total(ops::edit_distance(guess, truth, guess_lengths, true_lengths));
  return errors / ops::at_least(count, 1);
}

Val crf(LayerCall& call) {
  const Val emissions = scores_operand(call);
  const Index count = emissions.extent(2);
  const Val tags = ops::cast(call.indices(1, count), emissions.dtype());
  if (ragged_of(call.operands[1]) && !ragged_of(call.operands[0]))
    throw InputError("its tags are ragged, but its scores are not");
  const Val lengths = time_lengths(call);
  heed_lengths_of_any(call);
  const ops::Init initial{ops::Init::Kind::uniform, 0.1};
  const ops::Chain chain{call.weight(".transitions", {count, count}, initial),
                         call.weight(".start_transitions", {count}, initial),
                         call.weight(".end_transitions", {count}, initial)};
  return mean_over_samples(call, ops::crf(emissions, lengths, chain, tags));
}

Val crf_decode(LayerCall& call) {
  Builder& builder = call.builder;
  Graph& graph = builder.graph();
  const int owner = graph.producer(call.of.id).layer;
  if (owner == kNone || graph.layers[owner].op != "crf")
    throw InputError("'of' must name a crf layer");
  const std::vector<ValueId> chain(graph.layers[owner].inputs.end() - 3,
                                   graph.layers[owner].inputs.end());
  graph.layers.back().inputs.insert(graph.layers.back().inputs.end(), chain.begin(), chain.end());
  const Val emissions = scores_operand(call);
  const Val path =
      ops::viterbi(emissions, time_lengths(call),
                   {builder.val(chain[0]), builder.val(chain[1]), builder.val(chain[2])});
  return mark(path, heed_time(call));
}

}  // namespace

LayerTable labelling_layers() {
  using namespace field;
  const Field blank = integer("blank", kCountOrZero).or_else(Index{0});
  return {
      {"ctc", ctc, {blank, flag("zero_infinity", false)}, 2, 2},
      {"ctc_decode", ctc_decode, {blank}},
      {"error_rate", error_rate, {}, 2, 2},
      {"crf", crf, {nested("init")}, 2, 2},
      {"crf_decode", crf_decode, {text("of").required()}},
  };
}

}  // namespace weft::nn
