#include <fmt/core.h>

#include "weft/ops/define.hpp"

namespace weft::ops {
namespace {

std::vector<Type> infer_attention(const Signature& op) {
  expect_floats(op);
  const Shape& q = op.inputs[0].shape;
  const Shape& k = op.inputs[1].shape;
  if (length(q) != 5 || k != Shape{q[0], q[1], q[2], q[4]} || op.inputs[2].shape != k) {
    throw InputError(fmt::format("queries {}, keys {} and values {} do not fit", to_string(q),
                                 to_string(k), to_string(op.inputs[2].shape)));
  }
  return {op.inputs[0], {{q[0], q[2], q[3], q[1]}, op.inputs[0].dtype}};
}

// Time is whole, so a split of the sequence moves to the heads for the length of this op.
Rule attention_rule(const Signature& op) {
  const Shape& shape = op.inputs[0].shape;
  Rule rule;
  const DimRule batch = rule.add_factor(shape[0]);
  const DimRule group = rule.add_factor(shape[2]);
  const DimRule head = rule.add_factor(shape[3]);
  rule.refuge = (shape[2] > 1 ? group : head).factor;
  const std::vector<DimRule> q{batch, {}, group, head, {}};
  const std::vector<DimRule> kv{batch, {}, group, {}};
  const std::vector<DimRule> lse{batch, group, head, {}};
  if (length(op.inputs) == 3) {
    rule.inputs = {q, kv, kv};
    rule.outputs = {q, lse};
  } else {
    rule.inputs = {q, kv, kv, q, q, lse};
    rule.outputs = {q, kv, kv};
  }
  return rule;
}

// The two products of the forward pass, of which a causal mask leaves half.
double forward_flops(const Signature& op) {
  const Shape& q = op.inputs[0].shape;
  return (op.attrs.flag("causal") ? 2 : 4) * static_cast<double>(volume(q)) *
         static_cast<double>(q[1]);
}

void derive_attention(Derivative& d) {
  d.results = d.grad.builder->emit_all(
      "attention_grad", {d.inputs[0], d.inputs[1], d.inputs[2], d.grad, d.outputs[0], d.outputs[1]},
      d.attrs);
}

std::vector<Type> infer_rope(const Signature& op) {
  expect_floats(op);
  const Shape& shape = op.inputs[0].shape;
  if (length(shape) < 3 || shape.back() % 2 != 0) {
    throw InputError("rotary positions need [batch, time, ..., an even width], not " +
                     to_string(shape));
  }
  return like_first(op);
}

void derive_rope(Derivative& d) {
  d.attrs.set("inverse", !d.attrs.flag("inverse"));
  d.results[0] = d.grad.builder->emit("rope", {d.grad}, d.attrs);
}

}  // namespace

void add_attention(OpTable& table) {
  table.add({.name = "attention",
             .infer = infer_attention,
             .rule = attention_rule,
             .derivative = derive_attention,
             .flops = forward_flops,
             .orders = {Order::row_major},
             .bf16_operands = 3});
  table.add({.name = "attention_grad",
             .infer =
                 [](const Signature& op) {
                   return std::vector<Type>(op.inputs.begin(), op.inputs.begin() + 3);
                 },
             .rule = attention_rule,
             .derivative = not_differentiable,
             .flops = [](const Signature& op) { return 2 * forward_flops(op); },
             .orders = {Order::row_major},
             .bf16_operands = 4});
  table.add({.name = "rope",
             .infer = infer_rope,
             .rule = [](const Signature& op) { return rule_keeping(op, -1); },
             .derivative = derive_rope,
             .linearity = Linearity::first,
             .orders = {Order::row_major}});
}

Val rope(Val x, double base) {
  return x.builder->emit("rope", {x}, {{"base", base}, {"inverse", false}});
}

Val attention(Val q, Val k, Val v, bool causal, double dropout, const std::string& name) {
  return q.builder->emit("attention", {q, k, v},
                         {{"causal", causal}, {"p", dropout}, {"name", name}});
}

}  // namespace weft::ops
