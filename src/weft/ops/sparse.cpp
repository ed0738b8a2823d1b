#include "weft/ops/sparse.hpp"

#include "weft/ops/define.hpp"

namespace weft::ops {
namespace {

// The look-ups are whole, so ranks gather them, which moves half as much as a reduction would.
Rule merge_rule(const Signature& op) {
  Rule rule = whole_rule(op);
  rule.inputs[1][1] = rule.outputs[0][1] = rule.add_factor(op.inputs[1].shape[1]);
  return rule;
}

// Every shard of the table sees all look-ups, and picks its own.
Rule update_rule(const Signature& op) {
  Rule rule = whole_rule(op);
  const Shape& shape = op.outputs[0].shape;
  const std::vector<DimRule> table{rule.add_factor(shape[0]), rule.add_factor(shape[1])};
  rule.inputs[1][1] = table[1];
  for (int o = 0; o < length(op.outputs); ++o)
    rule.inputs[kUpdatedTable + o] = rule.outputs[o] = table;
  return rule;
}

}  // namespace

void add_sparse(OpTable& table) {
  table.add({.name = "counted_ids",
             .infer =
                 [](const Signature& op) {
                   expect_shapes(op, {op.inputs[0].shape, op.inputs[0].shape});
                   return std::vector<Type>{{op.inputs[0].shape, DType::i64}};
                 },
             .rule = broadcast_rule,
             .orders = {Order::row_major}});
  table.add({.name = "first_places",
             .infer = [](const Signature& op) { return std::vector<Type>(2, op.inputs[0]); },
             .rule = whole_rule});
  table.add({.name = "merge_rows",
             .infer = [](const Signature& op) { return std::vector{op.inputs[1]}; },
             .rule = merge_rule,
             .lower = [](Call& call) { call.kernel = "embedding_grad"; }});
  table.add({.name = "update_rows",
             .infer =
                 [](const Signature& op) {
                   expect_floats(op, 1);
                   return std::vector<Type>(op.inputs.begin() + kUpdatedTable, op.inputs.end());
                 },
             .rule = update_rule});
}

Val counted_ids(Val ids, Val counted) { return ids.builder->emit("counted_ids", {ids, counted}); }

SparseRows merge_rows(Val ids, Val values) {
  const std::vector<Val> first = ids.builder->emit_all("first_places", {ids});
  return {first[0], ids.builder->emit("merge_rows", {first[1], values})};
}

std::vector<Val> update_rows(const SparseRows& gradient, Val applies, Val gain, Val rate,
                             const std::vector<Val>& state, Attrs optimizer) {
  std::vector<Val> operands{gradient.ids, gradient.values, applies, gain, rate};
  operands.insert(operands.end(), state.begin(), state.end());
  return rate.builder->emit_all("update_rows", operands, std::move(optimizer));
}

}  // namespace weft::ops
