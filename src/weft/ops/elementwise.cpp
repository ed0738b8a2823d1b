#include <fmt/core.h>

#include "weft/ops/define.hpp"
#include "weft/ops/lower.hpp"

namespace weft::ops {
namespace {

std::vector<Type> infer_broadcast(const Signature& op) {
  expect_floats(op);
  Type result{.dtype = op.inputs[0].dtype};
  for (const Type& type : op.inputs) {
    Shape& shape = result.shape;
    if (type.ndim() > result.ndim()) shape.insert(shape.begin(), type.ndim() - result.ndim(), 1);
    const int lead = result.ndim() - type.ndim();
    for (int d = 0; d < type.ndim(); ++d) {
      Index& extent = shape[lead + d];
      if (extent != 1 && type.shape[d] != 1 && extent != type.shape[d]) {
        throw InputError(fmt::format("shapes {} and {} do not broadcast",
                                     to_string(op.inputs[0].shape), to_string(type.shape)));
      }
      extent = std::max(extent, type.shape[d]);
    }
  }
  for (const Type& type : op.inputs) {
    result.channels_last |= type.channels_last && type.ndim() == result.ndim();
  }
  return {result};
}

// The second derivative of a sigmoid(u), where u is a cubic in a.
Val gelu_tanh_curvature(Val a) {
  constexpr double kLinear = 2 * 0.7978845608028654;
  constexpr double kCubic = kLinear * 0.044715;
  const Val square = a * a;
  const Val gate = apply(Fn::sigmoid, {a * (square * kCubic + kLinear)});
  const Val rise = square * (3 * kCubic) + kLinear;
  return gate * (1 - gate) * (rise * 2 + square * (6 * kCubic) + a * (1 - gate * 2) * rise * rise);
}

// The gradient of operand i before broadcasting is undone; null where it is zero.
Val slope(Fn fn, int i, const Derivative& d) {
  const Val g = d.grad;
  const Val a = d.inputs[0];
  const Val y = d.outputs[0];
  const auto zero = [&] { return scalar(g, 0); };
  const auto less = [](Val x, Val bound) { return apply(Fn::less, {x, bound}); };
  switch (fn) {
    case Fn::neg:
      return -g;
    case Fn::add:
      return g;
    case Fn::sub:
      return i == 0 ? g : -g;
    case Fn::mul:
      return g * d.inputs[1 - i];
    case Fn::div:
      return i == 0 ? g / d.inputs[1] : -(g * (a / d.inputs[1] / d.inputs[1]));
    case Fn::maximum:  // a tie shares the gradient
      return g * (less(d.inputs[1 - i], d.inputs[i]) + apply(Fn::equal, d.inputs) * 0.5);
    case Fn::where:
      if (i == 0) return {};
      return i == 1 ? apply(Fn::where, {a, g, zero()}) : apply(Fn::where, {a, zero(), g});
    case Fn::abs:
      return g * (less(zero(), a) - less(a, zero()));
    case Fn::exp:
      return g * y;
    case Fn::log:
      return g / a;
    case Fn::log1p:
      return g / (a + 1);
    case Fn::expm1:
      return g * (y + 1);
    case Fn::sqrt:
      return g / (y * 2);
    case Fn::sin:
      return g * apply(Fn::cos, {a});
    case Fn::cos:
      return -(g * apply(Fn::sin, {a}));
    case Fn::tanh:
      return g * (1 - y * y);
    case Fn::sigmoid:
      return g * (y * (1 - y));
    case Fn::relu:
      return apply(Fn::where, {y, g, zero()});
    case Fn::gelu:
      return g * apply(Fn::gelu_slope, {a});
    case Fn::gelu_tanh:
      return g * apply(Fn::gelu_tanh_slope, {a});
    case Fn::gelu_slope:
      return g * (apply(Fn::exp, {a * a * -0.5}) * (2 - a * a) * 0.3989422804014327);
    case Fn::gelu_tanh_slope:
      return g * gelu_tanh_curvature(a);
    default:
      return {};
  }
}

Linearity linearity_of(Fn fn) {
  if (fn == Fn::add || fn == Fn::sub) return Linearity::jointly;
  if (fn == Fn::mul) return Linearity::either;
  return fn == Fn::neg || fn == Fn::div ? Linearity::first : Linearity::none;
}

OpDef function_op(Fn fn) {
  OpDef op{.name = std::string(to_string(fn)),
           .infer = infer_broadcast,
           .rule = broadcast_rule,
           .lower = [fn](Call& call) { lower_to_map(call, fn); },
           .linearity = linearity_of(fn)};
  if (fn == Fn::equal || fn == Fn::less || fn == Fn::finite) return op;
  op.derivative = [fn](Derivative& d) {
    for (int i = 0; i < length(d.inputs); ++i) {
      if (!d.wanted[i]) continue;
      if (const Val full = slope(fn, i, d)) d.results[i] = sum_to(full, d.inputs[i].shape());
    }
  };
  return op;
}

void pass_on(Derivative& d) { d.results[0] = d.grad; }

OpDef identity_op(const char* name, std::function<void(Derivative&)> derivative,
                  Linearity linearity) {
  return {.name = name,
          .infer = like_first,
          .rule = broadcast_rule,
          .derivative = std::move(derivative),
          .lower = [](Call& call) { call.kernel = "view"; },
          .linearity = linearity};
}

OpDef cast_op() {
  return {.name = "cast",
          .infer =
              [](const Signature& op) {
                Type type = op.inputs[0];
                type.dtype = parse_dtype(op.attrs.text("dtype")).value();
                return std::vector{type};
              },
          .rule = broadcast_rule,
          .derivative = [](Derivative& d) { d.results[0] = cast(d.grad, d.inputs[0].dtype()); },
          .lower = [](Call& call) { lower_to_map(call, Fn::copy); }};
}

OpDef reorder_op() {
  return {.name = "reorder",
          .infer =
              [](const Signature& op) {
                Type type = op.inputs[0];
                type.channels_last = op.attrs.flag("channels_last");
                return std::vector{type};
              },
          .rule = broadcast_rule,
          .derivative =
              [](Derivative& d) {
                const Attrs back{{"channels_last", d.inputs[0].type().channels_last}};
                d.results[0] = d.grad.builder->emit("reorder", {d.grad}, back);
              },
          .lower =
              [](Call& call) {
                lower_to_map(call, Fn::copy);
                if (same_order(call.inputs[0], call.outputs[0])) call.kernel = "view";
              },
          .linearity = Linearity::moves};
}

OpDef dropout_op() {
  return {
      .name = "dropout",
      .infer =
          [](const Signature& op) {
            expect_floats(op);
            return like_first(op);
          },
      .rule =
          [](const Signature& op) {
            Rule rule = broadcast_rule(op);
            rule.placed_rows = true;
            return rule;
          },
      .derivative =
          [](Derivative& d) { d.results[0] = d.grad.builder->emit("dropout", {d.grad}, d.attrs); }};
}

OpDef condition_op() {
  OpDef op = identity_op("condition", nullptr, Linearity::none);
  op.rule = [](const Signature& node) {
    Rule rule = broadcast_rule(node);
    rule.combiner = Combiner::max;
    rule.agreed = true;
    return rule;
  };
  return op;
}

}  // namespace

void add_elementwise(OpTable& table) {
  for (int fn = static_cast<int>(Fn::neg); fn < kFnCount; ++fn) {
    table.add(function_op(static_cast<Fn>(fn)));
  }
  table.add(cast_op());
  table.add(reorder_op());
  table.add(dropout_op());
  table.add(condition_op());
  table.add(identity_op("identity", pass_on, Linearity::moves));
  table.add(identity_op("stop_gradient", nullptr, Linearity::moves));
  table.add(identity_op("reshard", pass_on, Linearity::none));
}

Val apply(Fn fn, const std::vector<Val>& operands) {
  require(length(operands) == arity(fn), "a function gets as many operands as it takes");
  return operands[0].builder->emit(to_string(fn), operands);
}

Val scalar(Val like, double value) { return constant(*like.builder, value, like.dtype()); }

Val cast(Val x, DType dtype) {
  if (x.dtype() == dtype) return x;
  return x.builder->emit("cast", {x}, {{"dtype", std::string(to_string(dtype))}});
}

Val stop_gradient(Val x) { return x.builder->emit("stop_gradient", {x}); }

Val reshard(Val x, Pin pin) {
  const Val result = x.builder->emit("reshard", {x});
  Graph& graph = x.builder->graph();
  graph.nodes.back().pin = length(graph.pins);
  graph.pins.push_back(std::move(pin));
  return result;
}

Val where(Val condition, Val yes, double no) {
  return apply(Fn::where, {condition, yes, scalar(yes, no)});
}

Val at_least(Val x, double bound) { return apply(Fn::maximum, {x, scalar(x, bound)}); }

Val softmax(Val x, int dim) {
  const Val powers = apply(Fn::exp, {x - max(stop_gradient(x), {dim}, true)});
  return powers / sum(powers, {dim}, true);
}

Val condition(Val holds, double share) {
  return holds.builder->emit("condition", {holds}, {{"share", share}});
}

Val dropout(Val x, double p, const std::string& name) {
  return x.builder->emit("dropout", {x}, {{"p", p}, {"name", name}});
}

}  // namespace weft::ops

namespace weft {

Val operator+(Val a, Val b) { return ops::apply(Fn::add, {a, b}); }
Val operator-(Val a, Val b) { return ops::apply(Fn::sub, {a, b}); }
Val operator*(Val a, Val b) { return ops::apply(Fn::mul, {a, b}); }
Val operator/(Val a, Val b) { return ops::apply(Fn::div, {a, b}); }
Val operator+(Val a, double b) { return a + ops::scalar(a, b); }
Val operator-(Val a, double b) { return a - ops::scalar(a, b); }
Val operator*(Val a, double b) { return a * ops::scalar(a, b); }
Val operator/(Val a, double b) { return a / ops::scalar(a, b); }
Val operator-(double a, Val b) { return ops::scalar(b, a) - b; }
Val operator/(double a, Val b) { return ops::scalar(b, a) / b; }
Val operator-(Val a) { return ops::apply(Fn::neg, {a}); }

}  // namespace weft
