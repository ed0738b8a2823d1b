#include <fmt/core.h>

#include <cmath>
#include <limits>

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
  rule.placed_rows = op.attrs.number("p") > 0;
  if (length(op.outputs) == 2) {
    rule.inputs = {q, kv, kv};
    rule.outputs = {q, lse};
  } else {
    rule.inputs = {q, kv, kv, q, q, lse};
    rule.outputs = {q, kv, kv};
  }
  if (op.inputs.size() > rule.inputs.size()) rule.inputs.push_back({batch});
  return rule;
}

// The two products of the forward pass, of which a causal mask leaves half.
double forward_flops(const Signature& op) {
  const Shape& q = op.inputs[0].shape;
  return (op.attrs.flag("causal") ? 2 : 4) * static_cast<double>(volume(q)) *
         static_cast<double>(q[1]);
}

// The weights before dropout, from q as [batch, groups, heads, time, d] and k without the heads.
Val weights_of(Val q, Val k, const Derivative& d) {
  const Index time = k.extent(2);
  Val scores = matmul(q, k, {.batch_dims = 2, .transpose_b = true});
  const Val keys = iota(*q.builder, time, q.dtype());
  const auto keep_below = [&](Val limit) {
    scores =
        where(apply(Fn::less, {keys, limit}), scores, -std::numeric_limits<double>::infinity());
  };
  if (d.attrs.flag("causal")) keep_below(reshape(keys, {time, 1}) + 1);
  if (length(d.inputs) > 3)
    keep_below(reshape(at_least(d.inputs[3], 1), {q.extent(0), 1, 1, 1, 1}));
  return softmax(scores, 4);
}

// Unlike the fused op, this stores the weights, so its memory grows with the square of the time.
void derive_in_primitives(Derivative& d) {
  const double scale = 1 / std::sqrt(static_cast<double>(d.inputs[0].extent(-1)));
  const Val q = transpose(d.inputs[0], {0, 2, 3, 1, 4}) * scale;
  const Val dy = transpose(d.grad, {0, 2, 3, 1, 4});
  const Val k = transpose(d.inputs[1], {0, 2, 1, 3});
  const Val v = transpose(d.inputs[2], {0, 2, 1, 3});
  const double p = d.attrs.number("p");
  const auto dropped = [&](Val x) { return p > 0 ? dropout(x, p, d.attrs.text("name")) : x; };
  const auto for_keys = [](Val by_query, Val rows) {
    return transpose(matmul(by_query, rows, {2, 2, true, false}), {0, 2, 1, 3});
  };
  const Val weights = weights_of(q, k, d);
  const Val dweights = dropped(matmul(dy, v, {.batch_dims = 2, .transpose_b = true}));
  const Val dscores = weights * (dweights - sum(weights * dweights, {4}, true));
  d.results[0] = transpose(matmul(dscores, k, {.batch_dims = 2}), {0, 3, 1, 2, 4}) * scale;
  d.results[1] = for_keys(dscores, q);
  d.results[2] = for_keys(dropped(weights), dy);
}

void derive_attention(Derivative& d) {
  if (d.again) return derive_in_primitives(d);
  std::vector<Val> operands = d.inputs;
  operands.insert(operands.begin() + 3, {d.grad, d.outputs[0], d.outputs[1]});
  std::ranges::copy(d.grad.builder->emit_all("attention_grad", operands, d.attrs),
                    d.results.begin());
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

Val attention(Val q, Val k, Val v, bool causal, double dropout, const std::string& name,
              Val lengths) {
  std::vector<Val> operands{q, k, v};
  if (lengths) operands.push_back(lengths);
  return q.builder->emit("attention", operands,
                         {{"causal", causal}, {"p", dropout}, {"name", name}});
}

}  // namespace weft::ops
