#include "weft/ops/define.hpp"

#include <fmt/core.h>

namespace weft::ops {

std::vector<Type> like_first(const Signature& op) { return {op.inputs[0]}; }

Rule whole_rule(const Signature& op) {
  Rule rule;
  for (const Type& type : op.inputs) rule.inputs.emplace_back(type.shape.size());
  for (const Type& type : op.outputs) rule.outputs.emplace_back(type.shape.size());
  return rule;
}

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

Rule rule_by_sample(const Signature& op, const std::vector<int>& shared) {
  Rule rule;
  const DimRule batch = rule.add_factor(op.inputs[0].shape[0]);
  rule.refuge = batch.factor;
  for (int i = 0; i < length(op.inputs); ++i) {
    std::vector<DimRule>& dims = rule.inputs.emplace_back(op.inputs[i].shape.size());
    if (!contains(shared, i)) dims[0] = batch;
  }
  for (const Type& type : op.outputs) rule.outputs.emplace_back(type.shape.size())[0] = batch;
  return rule;
}

void expect_shapes(const Signature& op, const std::vector<Shape>& shapes) {
  for (int i = 0; i < length(op.inputs); ++i) {
    if (op.inputs[i].shape == shapes.at(i)) continue;
    throw InputError(fmt::format("an operand has shape {}, where {} is needed",
                                 to_string(op.inputs[i].shape), to_string(shapes[i])));
  }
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
  const Graph& graph = result.builder->graph();
  throw no_derivative(graph, graph.producer(result.id));
}

InputError no_derivative(const Graph& graph, const Node& node) {
  const std::string problem = fmt::format("op '{}' has no derivative", node.op->name);
  if (node.layer == kNone) return InputError(problem);
  const Layer& layer = graph.layers[node.layer];
  return {layer.where, fmt::format("layer '{}' ({}) cannot be differentiated again: {}", layer.name,
                                   layer.op, problem)};
}

void lower_to_map(Call& call, Fn fn, double value) {
  MapStep step{.fn = fn, .value = value};
  for (int i = 0; i < arity(fn); ++i) step.args.at(i) = i;
  call.kernel = "map";
  call.attrs = {};
  call.map = {call.outputs[0].shape, {step}, {{.source = length(call.inputs)}}};
}

}  // namespace weft::ops
