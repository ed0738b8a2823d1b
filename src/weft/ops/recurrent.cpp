#include "weft/ops/define.hpp"
#include "weft/ops/emit.hpp"
#include "weft/ops/sequences.hpp"

namespace weft::ops {
namespace {

constexpr int kWeight = 1;
constexpr int kLengths = 2;
constexpr int kBias = 3;

Index gates_of(const Signature& op) {
  return gate_count(op.attrs.flag("gru") ? Cell::gru : Cell::lstm);
}

// [batch, time, so many times the state's width]
Type widths(const Signature& op, Index count) {
  const Type& x = op.inputs[0];
  return {{x.shape.at(0), x.shape.at(1), count * op.inputs[kWeight].shape.at(1)}, x.dtype};
}

std::vector<Type> infer(const Signature& op) {
  expect_floats(op);
  const Shape x = widths(op, gates_of(op)).shape;
  expect_shapes(op, {x, {x[2], x[2] / gates_of(op)}, {x[0]}, {x[2]}});
  return {widths(op, 1), widths(op, 1), widths(op, gates_of(op) + 1)};
}

double flops(const Signature& op) {
  return 2 * static_cast<double>(volume(widths(op, 1).shape)) *
         static_cast<double>(op.inputs[kWeight].shape[0]);
}

void derive(Derivative& d) {
  const std::vector<Val> gates = d.grad.builder->emit_all(
      "recurrent_grad", {d.grad, d.inputs[kWeight], d.inputs[kLengths], d.outputs[1], d.outputs[2]},
      d.attrs);
  d.results[0] = gates[0];
  if (d.wanted[kWeight]) {
    d.results[kWeight] = matmul(gates.back(), d.outputs[1], {.inner_dims = 2, .transpose_a = true});
  }
  if (length(d.inputs) > kBias && d.wanted[kBias]) d.results[kBias] = sum(gates.back(), {0, 1});
}

}  // namespace

void add_recurrent(OpTable& table) {
  table.add({.name = "recurrent",
             .infer = infer,
             .rule = [](const Signature& op) { return rule_by_sample(op, {kWeight, kBias}); },
             .derivative = derive,
             .flops = flops,
             .orders = {Order::row_major}});
  table.add({.name = "recurrent_grad",
             .infer =
                 [](const Signature& op) {
                   return std::vector<Type>(op.attrs.flag("gru") ? 2 : 1, widths(op, gates_of(op)));
                 },
             .rule = [](const Signature& op) { return rule_by_sample(op, {kWeight}); },
             .derivative = not_differentiable,
             .flops = flops,
             .orders = {Order::row_major}});
}

Val recurrent(Cell cell, Val x, Val weight, Val lengths, Val bias, bool reverse) {
  require(static_cast<bool>(bias) == (cell == Cell::gru), "a GRU, and only that, has a bias here");
  std::vector<Val> operands{x, weight, lengths};
  if (bias) operands.push_back(bias);
  return x.builder->emit("recurrent", operands, {{"gru", cell == Cell::gru}, {"reverse", reverse}});
}

}  // namespace weft::ops
