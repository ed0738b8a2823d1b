// Losses and metrics. Each is a sum over its targets divided by a count that depends on no
// parameter, so micro-batches can know the count first and add up their shares.
#include <fmt/core.h>

#include <limits>

#include "weft/base/error.hpp"
#include "weft/nn/layer.hpp"
#include "weft/nn/logits.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

using ops::at_least;
using ops::where;

// Padding does not count.
Val mean_of_all(LayerCall& call, Val terms) {
  const std::optional<Ragged> ragged = heed_lengths_of_any(call);
  if (ragged && ragged->dim >= terms.ndim()) throw InputError("its classes are a ragged dim");
  const Val count = ragged ? count_within(terms, *ragged, ops::all_dims(terms))
                           : ops::scalar(terms, static_cast<double>(volume(terms.shape())));
  call.name_count(count);
  return ragged ? total(pad_with(terms, *ragged, 0)) / at_least(count, 1) : total(terms) / count;
}

// Class labels, as floats. Comparing them with class numbers needs no gather from split logits.
struct Labels {
  Val values;
  Val counted;  // 0 for the ignored ones, and otherwise 1
  Val count;
};

// There is a label for each of the `rows`. `whose` is the prediction, for a message.
Labels labels_of(LayerCall& call, const Shape& rows, Index classes, const std::string& whose) {
  const Index ignored = call.attrs.integer("ignore_index");
  Val values = ops::cast(call.indices(1, classes, ignored), call.mode.dtype);
  Shape column = rows;
  column.push_back(1);
  if (values.shape() == column) values = ops::reshape(values, rows);
  if (values.shape() != rows) {
    throw InputError(fmt::format("{} need labels of shape {}, but got {}", whose, to_string(rows),
                                 to_string(values.shape())));
  }
  Val counted =
      1.0 - ops::apply(Fn::equal, {values, ops::scalar(values, static_cast<double>(ignored))});
  if (const std::optional<Ragged> ragged = heed_lengths_of_any(call)) {
    if (ragged->dim >= length(rows)) throw InputError("its classes are a ragged dim");
    counted = pad_with(counted, *ragged, 0);
  }
  return {values, counted, call.name_count(total(counted))};
}

Labels labels_of(LayerCall& call, Val logits) {
  expect_dims(logits, 1, kMaxDims, "[..., classes]");
  check_classes(logits, logits.extent(-1));
  Shape rows = logits.shape();
  rows.pop_back();
  return labels_of(
      call, rows, logits.extent(-1),
      fmt::format("logits of shape {}, with the classes last,", to_string(logits.shape())));
}

Val mean_of_counted(Val terms, const Labels& labels) {
  const Val divisor = at_least(labels.count, 1);
  return total(where(labels.counted, terms, 0)) / divisor;
}

// The targets are probabilities, in the shape of the logits.
Val soft_cross_entropy(LayerCall& call, Val logits, double smoothing) {
  const Shape last{logits.ndim() - 1};
  Val targets = call.real(1);
  if (smoothing > 0) {
    targets = targets * (1 - smoothing) + smoothing / static_cast<double>(logits.extent(-1));
  }
  const Val surprise = -log_softmax(logits);
  // A class that is masked out and has probability 0 adds nothing.
  const Val masked = ops::apply(Fn::equal, {surprise, ops::scalar(logits, kInfinity)});
  const Val absent = masked * ops::apply(Fn::equal, {targets, ops::scalar(logits, 0)});
  return mean_of_all(call, ops::sum(targets * where(1.0 - absent, surprise, 0), last));
}

Val cross_entropy(LayerCall& call) {
  const Val logits = call.real(0);
  const double smoothing = call.attrs.number("label_smoothing");
  const Val given = call.operands[1];
  if (is_float(given.dtype()) && given.ndim() > 0 && given.shape() == logits.shape()) {
    return soft_cross_entropy(call, logits, smoothing);
  }
  const Labels labels = labels_of(call, logits);
  const Shape last{logits.ndim() - 1};
  const Index classes = logits.extent(-1);
  Shape column = logits.shape();
  column.back() = 1;
  const Val hit = ops::apply(Fn::equal, {ops::reshape(labels.values, column),
                                         ops::iota(call.builder, classes, logits.dtype())});
  const Val shifted = shifted_logits(logits);
  const Val mass = ops::sum(ops::apply(Fn::exp, {shifted}), last);
  Val picked = ops::sum(where(hit, shifted, 0), last);
  if (smoothing > 0) {
    const Val spread = ops::sum(shifted, last) * (smoothing / static_cast<double>(classes));
    picked = picked * (1 - smoothing) + spread;
  }
  // An ignored row may be wholly masked, and the gradient of log 0 would be 0 / 0.
  return mean_of_counted(ops::apply(Fn::log, {where(labels.counted, mass, 1)}) - picked, labels);
}

// The prediction is logits, or the integers of a decoder.
Val accuracy(LayerCall& call) {
  const Val given = call.real(0);
  const bool decoded =
      !is_float(call.operands[0].dtype()) && given.shape() == call.operands[1].shape();
  const Labels labels =
      decoded ? labels_of(call, given.shape(), Index{1} << 24, "classes") : labels_of(call, given);
  const Val chosen = decoded ? given : first_largest(given);
  return mean_of_counted(ops::apply(Fn::equal, {chosen, labels.values}), labels);
}

// Refuses such shapes as [n, 1] and [n], which would compare every prediction with every target.
void expect_paired(const LayerCall& call) {
  const Val prediction = call.operands[0];
  const Val target = call.operands[1];
  const std::optional<Shape> shape = broadcast(prediction.shape(), target.shape());
  if (!shape || (shape != prediction.shape() && shape != target.shape())) {
    throw InputError(fmt::format("the prediction has shape {}, but the target has shape {}",
                                 to_string(prediction.shape()), to_string(target.shape())));
  }
  for (const Val operand : call.operands) {
    const std::optional<Ragged> ragged = ragged_of(operand);
    if (ragged && (operand.ndim() != length(*shape) ||
                   operand.extent(ragged->dim) != (*shape)[ragged->dim])) {
      throw InputError(fmt::format("the ragged dim of {} does not broadcast to {}",
                                   to_string(operand.shape()), to_string(*shape)));
    }
  }
}

Val mse(LayerCall& call) {
  const Val prediction = call.real(0);
  const Val target = call.real(1);
  expect_paired(call);
  const Val error = prediction - target;
  return mean_of_all(call, error * error);
}

Val bce_with_logits(LayerCall& call) {
  const Val z = call.real(0);
  const Val target = call.real(1);
  expect_paired(call);
  // log(1 + e^z) = max(z, 0) + log(1 + e^-|z|). Both kinks take their side from one comparison,
  // so that they cancel in the gradient at z = 0.
  const Val positive = ops::apply(Fn::less, {ops::scalar(z, 0), z});
  const Val decay = ops::apply(Fn::exp, {ops::apply(Fn::where, {positive, -z, z})});
  const Val linear = z * (positive - target);
  return mean_of_all(call, linear + ops::apply(Fn::log1p, {decay}));
}

}  // namespace

LayerTable loss_layers() {
  using namespace field;
  const Field ignore_index = integer("ignore_index").or_else(Index{-100});
  return {
      {"cross_entropy",
       cross_entropy,
       {ignore_index, number("label_smoothing", kFraction).or_else(0.0)},
       2,
       2},
      {"accuracy", accuracy, {ignore_index}, 2, 2},
      {"mse", mse, {}, 2, 2, true},
      {"bce_with_logits", bce_with_logits, {}, 2, 2, true},
  };
}

}  // namespace weft::nn
