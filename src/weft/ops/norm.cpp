#include <fmt/core.h>

#include "weft/ops/define.hpp"

namespace weft::ops {
namespace {

std::vector<Type> infer(const Signature& op) {
  expect_floats(op);
  const Type& x = op.inputs[0];
  for (int i = 1; i < length(op.inputs); ++i) {
    if (x.ndim() == 0 || op.inputs[i].shape != Shape{x.shape.back()}) {
      throw InputError(fmt::format("cannot normalise {} with a weight of {}", to_string(x.shape),
                                   to_string(op.inputs[i].shape)));
    }
  }
  Type statistic = x;
  statistic.shape.back() = 1;
  return {x, statistic, statistic};
}

Rule rule(const Signature& op) { return rule_keeping(op, -1); }

// No gradient flows through the statistics that the op saves, so they are worked out anew.
void derive_in_primitives(Derivative& d) {
  const Val x = d.inputs[0];
  const Val weight = d.inputs[1];
  const auto average = [&](Val y) { return mean(y, {x.ndim() - 1}, true); };
  const auto centered = [&](Val y) { return d.attrs.flag("center") ? y - average(y) : y; };
  const Val offsets = centered(x);
  const Val deviation = apply(Fn::sqrt, {average(offsets * offsets) + d.attrs.number("eps")});
  const Val normal = offsets / deviation;
  const Val scaled = d.grad * weight;
  if (d.wanted[0])
    d.results[0] = (centered(scaled) - normal * average(scaled * normal)) / deviation;
  if (d.wanted[1]) d.results[1] = sum_to(d.grad * normal, weight.shape());
  if (length(d.inputs) > 2 && d.wanted[2]) d.results[2] = sum_to(d.grad, weight.shape());
}

void derive(Derivative& d) {
  if (d.again) return derive_in_primitives(d);
  const Val x = d.inputs[0];
  const Val weight = d.inputs[1];
  const Val mean = d.outputs[1];
  const Val rstd = d.outputs[2];
  const bool center = d.attrs.flag("center");
  if (d.wanted[1]) {
    d.results[1] = sum_to(d.grad * ((center ? x - mean : x) * rstd), weight.shape());
  }
  if (length(d.inputs) > 2 && d.wanted[2]) d.results[2] = sum_to(d.grad, weight.shape());
  if (d.wanted[0]) {
    d.results[0] =
        x.builder->emit("norm_grad", {d.grad, x, weight, mean, rstd}, {{"center", center}});
  }
}

}  // namespace

void add_norm(OpTable& table) {
  table.add({.name = "norm",
             .infer = infer,
             .rule = rule,
             .derivative = derive,
             .orders = {Order::row_major}});
  table.add({.name = "norm_grad",
             .infer = like_first,
             .rule = rule,
             .derivative = not_differentiable,
             .orders = {Order::row_major}});
}

Val norm(Val x, Val weight, Val bias, double eps, bool center) {
  std::vector<Val> operands{x, weight};
  if (bias) operands.push_back(bias);
  return x.builder->emit("norm", operands, {{"eps", eps}, {"center", center}});
}

}  // namespace weft::ops
