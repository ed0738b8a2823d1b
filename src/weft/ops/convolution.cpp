// A convolution relates a field x, a weight w and a result y. Each of the three ops computes one
// of them, or its gradient, from the other two, so together they are closed under differentiation.

#include <fmt/core.h>

#include "weft/ops/windows.hpp"

namespace weft::ops {
namespace {

// The slots (inputs, then the output) of the three tensors in an op.
struct Slots {
  int x;
  int w;
  int y;
};

const Shape& shape_at(const Signature& op, int slot) {
  return (slot == 2 ? op.outputs[0] : op.inputs[slot]).shape;
}

Rule conv_rule(const Signature& op, Slots at) {
  const Shape& x = shape_at(op, at.x);
  const Shape& w = shape_at(op, at.w);
  Rule rule;
  std::vector<std::vector<DimRule>> dims(3);
  const DimRule batch = rule.add_factor(x[0]);
  if (const Index groups = x[1] / w[1]; groups > 1) {
    const int group = rule.add_factor(groups).factor;
    dims[at.x] = {batch, {group, w[1]}};
    dims[at.y] = {batch, {group, w[0] / groups}};
    dims[at.w] = {dims[at.y][1]};
  } else {
    dims[at.x] = {batch, rule.add_factor(w[1])};
    dims[at.y] = {batch, rule.add_factor(w[0])};
    dims[at.w] = {dims[at.y][1], dims[at.x][1]};
  }
  dims[at.w].resize(w.size());
  add_spatial_factors(rule, x, windows_of(op.attrs), at.x == 2, dims[at.x], dims[at.y]);
  rule.inputs = {dims[0], dims[1]};
  rule.outputs = {dims[2]};
  return rule;
}

void check_weight(const Shape& x, const Shape& w, const Windows& windows) {
  const bool fits = w.size() == x.size() && Shape(w.begin() + 2, w.end()) == windows.kernel &&
                    x[1] % w[1] == 0 && w[0] % (x[1] / w[1]) == 0;
  if (!fits) {
    throw InputError(
        fmt::format("a weight of {} does not fit a field of {}", to_string(w), to_string(x)));
  }
}

std::vector<Type> infer_result(const Signature& op) {
  expect_floats(op);
  const Windows windows = windows_of(op.attrs);
  Shape y = windowed_shape(op.inputs[0].shape, windows);
  check_weight(op.inputs[0].shape, op.inputs[1].shape, windows);
  y[1] = op.inputs[1].shape[0];
  return {{y, op.inputs[0].dtype, true}};
}

std::vector<Type> infer_field(const Signature& op) {
  expect_floats(op);
  const Windows windows = windows_of(op.attrs);
  const Shape& x = op.attrs.list("shape");
  expect_windowed_shape(op.inputs[0].shape, x, windows);
  check_weight(x, op.inputs[1].shape, windows);
  require(op.inputs[0].shape[1] == op.inputs[1].shape[0], "the weight has the operand's channels");
  return {{x, op.inputs[0].dtype, true}};
}

std::vector<Type> infer_weight(const Signature& op) {
  return {{op.attrs.list("shape"), op.inputs[0].dtype}};
}

// The gradient of an operand is the same convolution, with the incoming gradient in the output's
// place, solved for that operand.
void derive(Derivative& d, Slots at) {
  const Windows windows = windows_of(d.attrs);
  const std::vector<Val> all{d.inputs[0], d.inputs[1], d.grad};
  const Val x = all[at.x];
  const Val w = all[at.w];
  const Val y = all[at.y];
  for (int i = 0; i < 2; ++i) {
    if (!d.wanted[i]) continue;
    if (i == at.x) d.results[i] = conv_transpose(y, w, windows, x.shape());
    if (i == at.y) d.results[i] = conv(x, w, windows);
    if (i == at.w) {
      d.results[i] =
          x.builder->emit("conv_grad_weight", {x, y}, to_attrs(windows).set("shape", w.shape()));
    }
  }
}

OpDef conv_op(const char* name, Slots at, std::vector<Type> (*infer)(const Signature&)) {
  return {.name = name,
          .infer = infer,
          .rule = [at](const Signature& op) { return conv_rule(op, at); },
          .derivative = [at](Derivative& d) { derive(d, at); },
          .flops =
              [at](const Signature& op) {
                const Shape& w = shape_at(op, at.w);
                const Index taps = volume(w) / w[0];
                return 2 * static_cast<double>(volume(shape_at(op, at.y))) *
                       static_cast<double>(taps);
              },
          .linearity = Linearity::either,
          .orders = {Order::channels_last, at.w == 1 ? Order::row_major : Order::channels_last},
          .bf16_operands = 2};
}

}  // namespace

void add_convolution(OpTable& table) {
  table.add(conv_op("conv", {.x = 0, .w = 1, .y = 2}, infer_result));
  table.add(conv_op("conv_grad_input", {.x = 2, .w = 1, .y = 0}, infer_field));
  table.add(conv_op("conv_grad_weight", {.x = 0, .w = 2, .y = 1}, infer_weight));
}

Val conv(Val x, Val weight, const Windows& windows) {
  return x.builder->emit("conv", {x, weight}, to_attrs(windows));
}

Val conv_transpose(Val y, Val weight, const Windows& windows, const Shape& field) {
  return y.builder->emit("conv_grad_input", {y, weight}, to_attrs(windows).set("shape", field));
}

}  // namespace weft::ops
