#include "weft/ops/compression.hpp"

#include <limits>

#include "weft/ops/define.hpp"
#include "weft/ops/emit.hpp"

namespace weft::ops {
namespace {

std::vector<Type> infer_parts(const Signature& op) {
  expect_floats(op);
  Shape shape = op.inputs[0].shape;
  shape.insert(shape.begin(), op.attrs.integer("workers"));
  return {{shape, op.inputs[0].dtype}};
}

Rule parts_rule(const Signature& op) {
  Rule rule = whole_rule(op);
  rule.outputs[0][0] = rule.add_factor(op.outputs[0].shape[0]);
  rule.only_by_data = 0;
  return rule;
}

std::vector<Type> infer_largest(const Signature& op) {
  expect_floats(op);
  const Type& x = op.inputs[0];
  const Index count = op.attrs.integer("count");
  const Index elements = volume(x.shape) / x.shape.at(0);
  require(count <= elements, "a row has as many elements as are taken");
  const bool narrow = elements <= std::numeric_limits<std::int32_t>::max();
  return {{{x.shape[0], count}, narrow ? DType::i32 : DType::i64},
          {{x.shape[0], count, 1}, x.dtype},
          x};
}

// The rows are whole, so every worker gathers those of all and adds them in one order.
Rule add_rule(const Signature& op) {
  Rule rule = whole_rule(op);
  rule.outputs[0][0] = rule.add_factor(op.outputs[0].shape[0]);
  return rule;
}

}  // namespace

void add_compression(OpTable& table) {
  table.add({.name = "parts",
             .infer = infer_parts,
             .rule = parts_rule,
             .lower = [](Call& call) { lower_to_map(call, Fn::copy); },
             .orders = {Order::row_major}});
  table.add({.name = "take_largest",
             .infer = infer_largest,
             .rule = [](const Signature& op) { return rule_by_sample(op); },
             .orders = {Order::row_major}});
  table.add({.name = "add_at",
             .infer =
                 [](const Signature& op) {
                   return std::vector<Type>{
                       {{op.attrs.integer("elements"), 1}, op.inputs[1].dtype}};
                 },
             .rule = add_rule,
             .lower = [](Call& call) { call.kernel = "embedding_grad"; },
             .orders = {Order::row_major}});
}

Val parts(Val x, Index workers) { return x.builder->emit("parts", {x}, {{"workers", workers}}); }

Largest take_largest(Val x, Index count) {
  const std::vector<Val> results = x.builder->emit_all("take_largest", {x}, {{"count", count}});
  return {results[0], results[1], results[2]};
}

Val add_at(Val places, Val values, const Shape& shape) {
  return reshape(places.builder->emit("add_at", {places, values}, {{"elements", volume(shape)}}),
                 shape);
}

}  // namespace weft::ops
