#include "weft/ops/define.hpp"

#include <fmt/core.h>

namespace weft::ops {

std::vector<Type> like_first(const Signature& op) { return {op.inputs[0]}; }

Rule broadcast_rule(const Signature& op) {
  const Shape& shape = op.outputs[0].shape;
  Rule rule{.factors = shape};
  const auto line_up = [&](const Type& type) {
    std::vector<DimRule> dims(type.shape.size());
    const int lead = length(shape) - type.ndim();
    for (int d = 0; d < type.ndim(); ++d) {
      if (type.shape[d] == shape[lead + d]) dims[d].factor = lead + d;
    }
    return dims;
  };
  for (const Type& type : op.inputs) rule.inputs.push_back(line_up(type));
  for (const Type& type : op.outputs) rule.outputs.push_back(line_up(type));
  return rule;
}

Rule rule_keeping(const Signature& op, int whole_dim) {
  Rule rule = broadcast_rule(op);
  const int factor = whole_dim < 0 ? whole_dim + op.outputs[0].ndim() : whole_dim;
  for (auto* side : {&rule.inputs, &rule.outputs}) {
    for (std::vector<DimRule>& dims : *side) {
      if (const int d = dim_of(dims, factor); d >= 0) dims[d] = {};
    }
  }
  return rule;
}

void expect_floats(const Signature& op, int first) {
  for (int i = first; i < length(op.inputs); ++i) {
    if (!is_float(op.inputs[i].dtype)) {
      throw InputError("expected floats, but an operand is " + to_string(op.inputs[i]));
    }
    if (op.inputs[i].dtype != op.inputs[first].dtype) {
      throw InputError(fmt::format("operands {} and {} differ in dtype",
                                   to_string(op.inputs[first]), to_string(op.inputs[i])));
    }
  }
}

void not_differentiable(Derivative& derivative) {
  const Val result = derivative.outputs[0];
  throw InputError(fmt::format("op '{}' has no derivative",
                               result.builder->graph().producer(result.id).op->name));
}

void lower_to_map(Call& call, Fn fn, double value) {
  MapStep step{.fn = fn, .value = value};
  for (int i = 0; i < arity(fn); ++i) step.args.at(i) = i;
  call.kernel = "map";
  call.attrs = {};
  call.map = {call.outputs[0].shape, {step}, {{.source = length(call.inputs)}}};
}

}  // namespace weft::ops
