// Ops without operands.

#include <array>

#include "weft/ops/define.hpp"

namespace weft::ops {
namespace {

constexpr std::array kStateKinds{"parameter", "buffer", "optimizer"};
constexpr std::array kDistributions{"constant", "uniform", "normal"};

Attrs typed(const Shape& shape, DType dtype) {
  return {{"shape", shape}, {"dtype", std::string(to_string(dtype))}};
}

std::vector<Type> as_stated(const Signature& op) {
  return {{op.attrs.list("shape"), parse_dtype(op.attrs.text("dtype")).value()}};
}

void lower_constant(Call& call) { lower_to_map(call, Fn::constant, call.attrs.number("value")); }

void lower_initial_values(Call& call) {
  call.kernel = "random";
  if (call.attrs.text("distribution") == "constant") lower_constant(call);
}

}  // namespace

void add_sources(OpTable& table) {
  table.add({.name = "input", .infer = as_stated, .rule = broadcast_rule});
  table.add(
      {.name = "state", .infer = as_stated, .rule = broadcast_rule, .lower = lower_initial_values});
  table.add(
      {.name = "constant", .infer = as_stated, .rule = broadcast_rule, .lower = lower_constant});
  table.add({.name = "iota", .infer = as_stated, .rule = broadcast_rule});
}

Val input(Builder& builder, const std::string& name, const Shape& shape, DType dtype) {
  return builder.name(builder.emit("input", {}, typed(shape, dtype).set("name", name)), name);
}

Val state(Builder& builder, const std::string& name, StateKind kind, const Shape& shape,
          DType dtype, Init init) {
  Attrs attrs = typed(shape, dtype);
  attrs.set("name", name)
      .set("kind", std::string(kStateKinds.at(static_cast<std::size_t>(kind))))
      .set("distribution", std::string(kDistributions.at(static_cast<std::size_t>(init.kind))))
      .set("value", init.value);
  return builder.name(builder.emit("state", {}, attrs), name);
}

StateKind state_kind(const Node& node) {
  const auto* found = std::find(kStateKinds.begin(), kStateKinds.end(), node.attrs.text("kind"));
  return static_cast<StateKind>(found - kStateKinds.begin());
}

Val constant(Builder& builder, double value, DType dtype, const Shape& shape) {
  return builder.emit("constant", {}, typed(shape, dtype).set("value", value));
}

Val iota(Builder& builder, Index count, DType dtype) {
  return builder.emit("iota", {}, typed({count}, dtype));
}

}  // namespace weft::ops
