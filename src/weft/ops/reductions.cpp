#include <fmt/core.h>

#include <numeric>

#include "weft/ops/define.hpp"

namespace weft::ops {
namespace {

// The ops themselves always keep the reduced dims, with extent 1.
std::vector<Type> infer_reduction(const Signature& op) {
  expect_floats(op);
  Type type{op.inputs[0].shape, op.inputs[0].dtype};
  for (const Index dim : op.attrs.list("dims")) {
    if (dim < 0 || dim >= type.ndim()) {
      throw InputError(fmt::format("shape {} has no dim {}", to_string(op.inputs[0].shape), dim));
    }
    type.shape[dim] = 1;
  }
  return {type};
}

OpDef reduction_op(const char* name, Combiner combiner) {
  return {.name = name,
          .infer = infer_reduction,
          .rule =
              [combiner](const Signature& op) {
                Rule rule = broadcast_rule({op.inputs, op.inputs, op.attrs});
                for (const Index dim : op.attrs.list("dims")) rule.outputs[0][dim] = {};
                rule.combiner = combiner;
                return rule;
              },
          .lower =
              [combiner](Call& call) {
                call.kernel = "map";
                call.attrs = {};
                call.map = {call.inputs[0].shape, {}, {{0, true, combiner}}};
              }};
}

void derive_max(Derivative& d) {
  const Val largest = apply(Fn::equal, {d.inputs[0], d.outputs[0]});
  d.results[0] = largest * (d.grad / sum(largest, d.attrs.list("dims"), true));
}

Val reduce(const char* op, Val x, const Shape& dims, bool keep) {
  const Val kept = x.builder->emit(op, {x}, {{"dims", dims}});
  if (keep) return kept;
  Shape shape;
  for (int d = 0; d < x.ndim(); ++d) {
    if (!contains(dims, d)) shape.push_back(x.extent(d));
  }
  return reshape(kept, shape);
}

OpDef shard_sum_op() {
  return {.name = "shard_sum",
          .infer = like_first,
          .rule =
              [](const Signature& op) {
                Rule rule = broadcast_rule(op);
                (op.attrs.flag("across_ranks") ? rule.only_in_time : rule.only_by_data) = 0;
                return rule;
              },
          .derivative =
              [](Derivative& d) { d.results[0] = shard_sum(d.grad, d.attrs.flag("across_ranks")); },
          .orders = {Order::row_major}};
}

}  // namespace

void add_reductions(OpTable& table) {
  OpDef sum = reduction_op("sum", Combiner::sum);
  sum.derivative = [](Derivative& d) { d.results[0] = expand(d.grad, d.inputs[0].shape()); };
  sum.linearity = Linearity::first;
  table.add(sum);
  OpDef max = reduction_op("max", Combiner::max);
  max.derivative = derive_max;
  table.add(max);
  table.add(shard_sum_op());
}

Val sum(Val x, const Shape& dims, bool keep) { return reduce("sum", x, dims, keep); }
Val max(Val x, const Shape& dims, bool keep) { return reduce("max", x, dims, keep); }

Val mean(Val x, const Shape& dims, bool keep) {
  const Val total = sum(x, dims, keep);
  const Index count = volume(x.shape()) / volume(total.shape());
  return total / static_cast<double>(count);
}

Shape all_dims(Val x) {
  Shape dims(x.ndim());
  std::iota(dims.begin(), dims.end(), 0);
  return dims;
}

Val sum_to(Val x, const Shape& shape) {
  const int lead = x.ndim() - length(shape);
  Shape dims;
  for (int d = 0; d < x.ndim(); ++d) {
    if (d < lead || shape[d - lead] != x.extent(d)) dims.push_back(d);
  }
  if (dims.empty()) return x;
  const Val total = sum(x, dims, true);
  return lead == 0 ? total : reshape(total, shape);
}

Val shard_sum(Val x, bool across_ranks) {
  return x.builder->emit("shard_sum", {x}, {{"across_ranks", across_ranks}});
}

}  // namespace weft::ops
