// Connectionist temporal classification: its loss, its decoder, and the distance that judges that.

#include "weft/ops/define.hpp"
#include "weft/ops/sequences.hpp"

namespace weft::ops {
namespace {

// The exponentials of one state, in f64, take about as long as this many FLOPs of a product.
constexpr double kFlopsPerState = 3000;

std::vector<Type> infer_loss(const Signature& op) {
  expect_floats(op);
  const Shape& x = op.inputs[0].shape;
  const Index count = op.inputs[1].shape.at(1);
  expect_shapes(op, {{x.at(0), x.at(1), x.at(2)}, {x[0], count}, {x[0]}, {x[0]}});
  return {op.inputs[2], {{x[0], x[1], 2 * count + 1}, DType::f64}};
}

double lattice_flops(const Signature& op) {
  return kFlopsPerState * static_cast<double>(volume(op.inputs[1].shape)) *
         static_cast<double>(2 * op.inputs[0].shape[1]);
}

void derive(Derivative& d) {
  std::vector<Val> operands = d.inputs;
  operands.insert(operands.end(), {d.outputs[1], d.grad});
  d.results[0] = d.grad.builder->emit("ctc_grad", operands, d.attrs);
}

std::vector<Type> infer_collapse(const Signature& op) {
  expect_floats(op);
  const Shape& path = op.inputs[0].shape;
  expect_shapes(op, {{path.at(0), path.at(1)}, {path[0]}});
  return {{path, DType::i32}, op.inputs[1]};
}

std::vector<Type> infer_distance(const Signature& op) {
  expect_floats(op);
  const Shape& a = op.inputs[0].shape;
  expect_shapes(op, {{a.at(0), a.at(1)}, {a[0], op.inputs[1].shape.at(1)}, {a[0]}, {a[0]}});
  return {op.inputs[2]};
}

}  // namespace

void add_ctc(OpTable& table) {
  const auto rule = [](const Signature& op) { return rule_by_sample(op); };
  table.add({.name = "ctc",
             .infer = infer_loss,
             .rule = rule,
             .derivative = derive,
             .flops = lattice_flops,
             .orders = {Order::row_major}});
  table.add({.name = "ctc_grad",
             .infer = like_first,
             .rule = rule,
             .derivative = not_differentiable,
             .flops = lattice_flops,
             .orders = {Order::row_major}});
  table.add({.name = "ctc_collapse", .infer = infer_collapse, .rule = rule});
  table.add({.name = "edit_distance",
             .infer = infer_distance,
             .rule = rule,
             .flops = [](const Signature& op) { return lattice_flops(op) / 30; }});
}

Val ctc(Val log_p, Val labels, Val lengths, Val label_lengths, Index blank) {
  return log_p.builder->emit("ctc", {log_p, labels, lengths, label_lengths}, {{"blank", blank}});
}

Decoded ctc_collapse(Val path, Val lengths, Index blank) {
  const std::vector<Val> results =
      path.builder->emit_all("ctc_collapse", {path, lengths}, {{"blank", blank}});
  return {results[0], results[1]};
}

Val edit_distance(Val a, Val b, Val a_lengths, Val b_lengths) {
  return a.builder->emit("edit_distance", {a, b, a_lengths, b_lengths});
}

}  // namespace weft::ops
