#include "weft/ops/define.hpp"

namespace weft::ops {
namespace {

std::vector<Type> infer(const Signature& op) {
  if (is_float(op.inputs[0].dtype)) {
    throw InputError("ids must be integers, but they are " + to_string(op.inputs[0]));
  }
  expect_floats(op, 1);
  const Type& table = op.inputs[1];
  if (table.ndim() != 2) throw InputError("a table has two dims, not " + to_string(table.shape));
  Shape shape = op.inputs[0].shape;
  shape.push_back(table.shape[1]);
  return {{shape, table.dtype}};
}

// As a product of one-hot rows with the table: (ids, table) -> looked-up rows.
Rule lookup_rule(const Shape& ids, const Shape& table) {
  Rule rule{.inputs = {{}, {}}};
  for (const Index extent : ids) rule.inputs[0].push_back(rule.add_factor(extent));
  for (const Index extent : table) rule.inputs[1].push_back(rule.add_factor(extent));
  rule.outputs = {rule.inputs[0]};
  rule.outputs[0].push_back(rule.inputs[1][1]);
  return rule;
}

}  // namespace

void add_embedding(OpTable& table) {
  table.add(
      {.name = "embedding",
       .infer = infer,
       .rule =
           [](const Signature& op) { return lookup_rule(op.inputs[0].shape, op.inputs[1].shape); },
       .derivative =
           [](Derivative& d) {
             d.results[1] = d.grad.builder->emit("embedding_grad", {d.inputs[0], d.grad},
                                                 {{"shape", d.inputs[1].shape()}});
           },
       .orders = {Order::row_major}});
  table.add({.name = "embedding_grad",
             .infer =
                 [](const Signature& op) {
                   return std::vector<Type>{{op.attrs.list("shape"), op.inputs[1].dtype}};
                 },
             .rule =
                 [](const Signature& op) {
                   Rule rule = lookup_rule(op.inputs[0].shape, op.outputs[0].shape);
                   std::swap(rule.inputs[1], rule.outputs[0]);
                   return rule;
                 },
             .derivative = [](Derivative& d) { d.results[1] = embedding(d.inputs[0], d.grad); },
             .orders = {Order::row_major}});
}

Val embedding(Val ids, Val table) { return ids.builder->emit("embedding", {ids, table}); }

}  // namespace weft::ops
