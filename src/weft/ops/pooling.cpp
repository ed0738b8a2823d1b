#include "weft/ops/windows.hpp"

namespace weft::ops {
namespace {

// From a field to its windows, or if `transposed` back.
Rule pool_rule(const Signature& op, bool transposed) {
  const Shape& shape = (transposed ? op.outputs : op.inputs)[0].shape;
  Rule rule;
  std::vector<DimRule> field{rule.add_factor(shape[0]), rule.add_factor(shape[1])};
  std::vector<DimRule> windowed = field;
  add_spatial_factors(rule, shape, windows_of(op.attrs), transposed, field, windowed);
  rule.inputs.assign(op.inputs.size(), transposed ? windowed : field);
  rule.outputs.assign(op.outputs.size(), transposed ? field : windowed);
  return rule;
}

Type pooled(const Signature& op) {
  expect_floats(op);
  return {windowed_shape(op.inputs[0].shape, windows_of(op.attrs)), op.inputs[0].dtype, true};
}

OpDef forward_op(const char* name) {
  return {.name = name,
          .rule = [](const Signature& op) { return pool_rule(op, false); },
          .orders = {Order::channels_last}};
}

OpDef transposed_op(const char* name) {
  return {.name = name,
          .infer =
              [](const Signature& op) {
                const Shape& field = op.attrs.list("shape");
                expect_windowed_shape(op.inputs[0].shape, field, windows_of(op.attrs));
                return std::vector<Type>{{field, op.inputs[0].dtype, true}};
              },
          .rule = [](const Signature& op) { return pool_rule(op, true); },
          .derivative = not_differentiable,
          .orders = {Order::channels_last}};
}

}  // namespace

void add_pooling(OpTable& table) {
  OpDef largest = forward_op("max_pool");
  largest.infer = [](const Signature& op) {
    const Type y = pooled(op);
    return std::vector<Type>{y, {y.shape, DType::i32, true}};
  };
  largest.derivative = [](Derivative& d) {
    d.results[0] = d.grad.builder->emit("max_pool_grad", {d.grad, d.outputs[1]},
                                        d.attrs.set("shape", d.inputs[0].shape()));
  };
  table.add(largest);
  table.add(transposed_op("max_pool_grad"));

  OpDef total = forward_op("sum_pool");
  total.infer = [](const Signature& op) { return std::vector{pooled(op)}; };
  total.derivative = [](Derivative& d) {
    d.results[0] = sum_pool_transpose(d.grad, windows_of(d.attrs), d.inputs[0].shape());
  };
  total.linearity = Linearity::first;
  table.add(total);

  OpDef spread = transposed_op("sum_pool_grad");
  spread.derivative = [](Derivative& d) { d.results[0] = sum_pool(d.grad, windows_of(d.attrs)); };
  spread.linearity = Linearity::first;
  table.add(spread);
}

Val max_pool(Val x, const Windows& windows) {
  return x.builder->emit("max_pool", {x}, to_attrs(windows));
}

Val sum_pool(Val x, const Windows& windows) {
  return x.builder->emit("sum_pool", {x}, to_attrs(windows));
}

Val sum_pool_transpose(Val y, const Windows& windows, const Shape& field) {
  return y.builder->emit("sum_pool_grad", {y}, to_attrs(windows).set("shape", field));
}

}  // namespace weft::ops
