// Losses and metrics. Each is a sum over its targets divided by a count that depends on no
// parameter, so micro-batches can know the count first and add up their shares.
#include <fmt/core.h>

#include <limits>

#include "weft/base/error.hpp"
#include "weft/nn/layer.hpp"

namespace weft::nn {
namespace {

Val where(Val condition, Val value, double otherwise) {
  return ops::apply(Fn::where, {condition, value, ops::scalar(value, otherwise)});
}

Val at_least(Val x, double bound) { return ops::apply(Fn::maximum, {x, ops::scalar(x, bound)}); }

Val total(Val x) { return x.ndim() == 0 ? x : ops::sum(x, ops::all_dims(x)); }

Val mean_of_all(const LayerCall& call, Val terms) {
  const auto count = static_cast<double>(volume(terms.shape()));
  const Val divisor = call.builder.name(ops::scalar(terms, count), call.name + ":count");
  return total(terms) / divisor;
}

// Class labels, as floats. Comparing them with class numbers needs no gather from split logits.
struct Labels {
  Val values;
  Val counted;  // 0 for the ignored ones, and otherwise 1
  Val count;
};

Labels labels_of(LayerCall& call, Val logits) {
  expect_dims(logits, 1, kMaxDims, "[..., classes]");
  const Index classes = logits.extent(-1);
  if (logits.dtype() != DType::f64 && classes > Index{1} << 24) {
    throw InputError(
        fmt::format("{} classes are more than 2^24, and need 'precision: f64'", classes));
  }
  const Index ignored = call.attrs.integer("ignore_index");
  Val values = ops::cast(call.indices(1, classes, ignored), logits.dtype());
  Shape rows = logits.shape();
  rows.back() = 1;
  const bool column = values.shape() == rows;
  rows.pop_back();
  if (column) values = ops::reshape(values, rows);
  if (values.shape() != rows) {
    throw InputError(fmt::format(
        "logits of shape {}, with the classes last, need labels of shape {}, but got {}",
        to_string(logits.shape()), to_string(rows), to_string(values.shape())));
  }
  const Val counted =
      1.0 - ops::apply(Fn::equal, {values, ops::scalar(values, static_cast<double>(ignored))});
  return {values, counted, call.builder.name(total(counted), call.name + ":count")};
}

Val mean_of_counted(Val terms, const Labels& labels) {
  const Val divisor = at_least(labels.count, 1);
  return total(where(labels.counted, terms, 0)) / divisor;
}

// Shifts each row so that its largest logit is 0. A row that is all -infinity stays so.
Val shift(Val logits) {
  const double lowest = logits.dtype() == DType::f64 ? std::numeric_limits<double>::lowest()
                                                     : std::numeric_limits<float>::lowest();
  return logits - at_least(ops::max(ops::stop_gradient(logits), {logits.ndim() - 1}, true), lowest);
}

// The targets are probabilities, in the shape of the logits.
Val soft_cross_entropy(const LayerCall& call, Val logits, double smoothing) {
  const Shape last{logits.ndim() - 1};
  Val targets = call.real(1);
  if (smoothing > 0) {
    targets = targets * (1 - smoothing) + smoothing / static_cast<double>(logits.extent(-1));
  }
  const Val shifted = shift(logits);
  const Val normalizer =
      ops::apply(Fn::log, {ops::sum(ops::apply(Fn::exp, {shifted}), last, true)});
  const Val surprise = normalizer - shifted;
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
  const Val shifted = shift(logits);
  const Val mass = ops::sum(ops::apply(Fn::exp, {shifted}), last);
  Val picked = ops::sum(where(hit, shifted, 0), last);
  if (smoothing > 0) {
    const Val spread = ops::sum(shifted, last) * (smoothing / static_cast<double>(classes));
    picked = picked * (1 - smoothing) + spread;
  }
  // An ignored row may be wholly masked, and the gradient of log 0 would be 0 / 0.
  return mean_of_counted(ops::apply(Fn::log, {where(labels.counted, mass, 1)}) - picked, labels);
}

Val accuracy(LayerCall& call) {
  const Val logits = ops::stop_gradient(call.real(0));
  const Labels labels = labels_of(call, logits);
  const Shape last{logits.ndim() - 1};
  const Val best = ops::apply(Fn::equal, {logits, ops::max(logits, last, true)});
  // The first of the largest classes has the largest negated number.
  const Val negated = -ops::iota(call.builder, logits.extent(-1), logits.dtype());
  const Val first = -ops::max(where(best, negated, -kInfinity), last);
  return mean_of_counted(ops::apply(Fn::equal, {first, labels.values}), labels);
}

// Refuses such shapes as [n, 1] and [n], which would compare every prediction with every target.
void expect_paired(Val prediction, Val target) {
  const std::optional<Shape> shape = broadcast(prediction.shape(), target.shape());
  if (shape != prediction.shape() && shape != target.shape()) {
    throw InputError(fmt::format("the prediction has shape {}, but the target has shape {}",
                                 to_string(prediction.shape()), to_string(target.shape())));
  }
}

Val mse(LayerCall& call) {
  const Val prediction = call.real(0);
  const Val target = call.real(1);
  expect_paired(prediction, target);
  const Val error = prediction - target;
  return mean_of_all(call, error * error);
}

Val bce_with_logits(LayerCall& call) {
  const Val z = call.real(0);
  const Val target = call.real(1);
  expect_paired(z, target);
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
