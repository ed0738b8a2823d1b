#include <fmt/core.h>

#include <numeric>

#include "weft/ops/define.hpp"

namespace weft::ops {
namespace {

std::vector<Type> infer(const Signature& op) {
  const Shape& shape = op.attrs.list("shape");
  if (volume(shape) != volume(op.inputs[0].shape)) {
    throw InputError(
        fmt::format("cannot reshape {} to {}", to_string(op.inputs[0].shape), to_string(shape)));
  }
  return {{shape, op.inputs[0].dtype}};
}

// The dims fall into groups with equal products on both sides. Within a group, the boxes of a
// split coincide only along the common divisor of the two leading dims.
Rule rule(const Signature& op) {
  const Shape& from = op.inputs[0].shape;
  const Shape& to = op.outputs[0].shape;
  Rule rule{.inputs = {std::vector<DimRule>(from.size())},
            .outputs = {std::vector<DimRule>(to.size())}};
  for (std::size_t i = 0, o = 0; i < from.size() && o < to.size();) {
    if (from[i] != to[o] && (from[i] == 1 || to[o] == 1)) {
      ++(from[i] == 1 ? i : o);
      continue;
    }
    const Index common = std::gcd(from[i], to[o]);
    if (common > 1 || from[i] == to[o]) {
      const int factor = rule.add_factor(common).factor;
      rule.inputs[0][i] = {factor, from[i] / common};
      rule.outputs[0][o] = {factor, to[o] / common};
    }
    Index read = from[i++];
    Index written = to[o++];
    while (read != written) {
      if (read < written) {
        read *= from[i++];
      } else {
        written *= to[o++];
      }
    }
  }
  return rule;
}

}  // namespace

void add_reshape(OpTable& table) {
  table.add(
      {.name = "reshape",
       .infer = infer,
       .rule = rule,
       .derivative = [](Derivative& d) { d.results[0] = reshape(d.grad, d.inputs[0].shape()); },
       .lower = [](Call& call) { call.kernel = "view"; },
       .linearity = Linearity::moves,
       .orders = {Order::row_major}});
}

Val reshape(Val x, const Shape& shape) {
  if (shape == x.shape()) return x.builder->emit("identity", {x});
  return x.builder->emit("reshape", {x}, {{"shape", shape}});
}

}  // namespace weft::ops
