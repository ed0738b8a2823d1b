// A linear-chain conditional random field.

#include "weft/ops/define.hpp"
#include "weft/ops/emit.hpp"
#include "weft/ops/sequences.hpp"

namespace weft::ops {
namespace {

// The transitions, and then the start and the end.
constexpr int kChain = 2;

// An exponential in f64 takes about as long as this many FLOPs of a product.
constexpr double kFlopsPerPair = 700;

// Returns the shape of the emissions.
Shape checked(const Signature& op) {
  expect_floats(op);
  const Shape& x = op.inputs[0].shape;
  expect_shapes(op,
                {{x.at(0), x.at(1), x.at(2)}, {x[0]}, {x[2], x[2]}, {x[2]}, {x[2]}, {x[0], x[1]}});
  return x;
}

std::vector<Type> infer_loss(const Signature& op) {
  return {op.inputs[1], {checked(op), DType::f64}};
}

std::vector<Type> infer_gradients(const Signature& op) {
  std::vector<Type> types{op.inputs[0]};
  for (int i = kChain; i < kChain + 3; ++i) {
    Shape& shape = types.emplace_back(op.inputs[i]).shape;
    shape.insert(shape.begin(), op.inputs[0].shape[0]);
  }
  return types;
}

std::vector<Type> infer_path(const Signature& op) {
  const Shape x = checked(op);
  return {{{x[0], x[1]}, DType::i32}};
}

double flops(const Signature& op) {
  const Shape& x = op.inputs[0].shape;
  return kFlopsPerPair * static_cast<double>(volume(x)) * static_cast<double>(x[2]);
}

void derive(Derivative& d) {
  std::vector<Val> operands = d.inputs;
  operands.insert(operands.end(), {d.outputs[1], d.grad});
  const std::vector<Val> parts = d.grad.builder->emit_all("crf_grad", operands);
  d.results[0] = parts[0];
  for (int i = 0; i < 3; ++i) {
    if (d.wanted[kChain + i]) d.results[kChain + i] = sum(parts[1 + i], {0});
  }
}

OpDef chain_op(const char* name, std::vector<Type> (*infer)(const Signature&),
               std::function<void(Derivative&)> derivative) {
  return {
      .name = name,
      .infer = infer,
      .rule =
          [](const Signature& op) { return rule_by_sample(op, {kChain, kChain + 1, kChain + 2}); },
      .derivative = std::move(derivative),
      .flops = flops,
      .orders = {Order::row_major}};
}

}  // namespace

void add_crf(OpTable& table) {
  table.add(chain_op("crf", infer_loss, derive));
  table.add(chain_op("crf_grad", infer_gradients, not_differentiable));
  OpDef best = chain_op("viterbi", infer_path, nullptr);
  best.flops = [](const Signature& op) { return flops(op) / 10; };
  table.add(best);
}

Val crf(Val emissions, Val lengths, const Chain& chain, Val tags) {
  return emissions.builder->emit(
      "crf", {emissions, lengths, chain.transitions, chain.start, chain.end, tags});
}

Val viterbi(Val emissions, Val lengths, const Chain& chain) {
  return emissions.builder->emit("viterbi",
                                 {emissions, lengths, chain.transitions, chain.start, chain.end});
}

}  // namespace weft::ops
