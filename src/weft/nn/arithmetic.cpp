// Layers without parameters that work on elements or reduce them.
#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"
#include "weft/nn/layer.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

template <Fn fn>
Val unary(LayerCall& call) {
  return ops::apply(fn, {call.real()});
}

// A zero gradient times what is not finite would be NaN, so padding must give a finite result.
Val harmless(const LayerCall& call, int operand) {
  const std::optional<Ragged> ragged = ragged_of(call.operands[operand]);
  return ragged ? pad_with(call.real(operand), *ragged, 1) : call.real(operand);
}

template <Fn fn>
Val unbounded(LayerCall& call) {
  return ops::apply(fn, {harmless(call, 0)});
}

Val divide(LayerCall& call) {
  const Val dividend = call.real(0);
  return dividend / harmless(call, 1);
}

Val minimum(LayerCall& call) {
  const Val negated = -call.real(0);
  return -ops::apply(Fn::maximum, {negated, -call.real(1)});
}

template <Fn fn>
Val fold(LayerCall& call) {
  Val result = call.real(0);
  for (int i = 1; i < length(call.operands); ++i) result = ops::apply(fn, {result, call.real(i)});
  return result;
}

Val leaky_relu(LayerCall& call) {
  const Val x = call.real();
  const Val positive = ops::apply(Fn::less, {ops::scalar(x, 0), x});
  return ops::apply(Fn::where, {positive, x, x * call.attrs.number("negative_slope")});
}

Val elu(LayerCall& call) {
  const Val x = call.real();
  const Val zero = ops::scalar(x, 0);
  const Val positive = ops::apply(Fn::less, {zero, x});
  // The branch that is not taken must not overflow: its gradient would be 0 * infinity.
  const Val curve = ops::apply(Fn::expm1, {ops::apply(Fn::where, {positive, zero, x})});
  return ops::apply(Fn::where, {positive, x, curve * call.attrs.number("alpha")});
}

Val gelu(LayerCall& call) {
  const bool approximate = call.attrs.text("approximate") == "tanh";
  return ops::apply(approximate ? Fn::gelu_tanh : Fn::gelu, {call.real()});
}

Val silu(LayerCall& call) {
  const Val x = call.real();
  return x * ops::apply(Fn::sigmoid, {x});
}

Val softmax(LayerCall& call) {
  const Val x = call.real();
  const int dim = dim_of(x, call.attrs.integer("dim"));
  const std::optional<Ragged> ragged = heed_lengths_in(call, {dim});
  if (!ragged) return ops::softmax(x, dim);
  // An empty sequence keeps one entry, or it would give 0 / 0.
  const Val kept = within(x, ragged->dim, ops::at_least(lengths_of(call, *ragged), 1));
  return pad_with(ops::softmax(ops::where(kept, x, -kInfinity), dim), *ragged, 0);
}

Val dropout(LayerCall& call) {
  const double p = call.attrs.number("p");
  return call.mode.training && p > 0 ? ops::dropout(call.real(), p, call.name) : call.real();
}

template <Reduction kind>
Val reduce(LayerCall& call) {
  const Val x = call.real();
  Shape dims = call.attrs.has("dims") ? call.attrs.list("dims") : ops::all_dims(x);
  for (Index& dim : dims) dim = dim_of(x, dim);
  std::sort(dims.begin(), dims.end());
  if (const auto twice = std::adjacent_find(dims.begin(), dims.end()); twice != dims.end()) {
    throw InputError(fmt::format("'dims' has dim {} twice", *twice));
  }
  return dims.empty() ? x : reduce_within(call, kind, dims, call.attrs.flag("keep"));
}

Val constant(LayerCall& call) {
  const Shape& shape = call.attrs.list("shape");
  check_size(shape);
  return ops::constant(call.builder, call.attrs.number("value"), call.mode.dtype, shape);
}

}  // namespace

LayerTable arithmetic_layers() {
  using namespace field;
  const Fields reduction{integers("dims"), flag("keep", false)};
  return {
      {"abs", unary<Fn::abs>},
      {"relu", unary<Fn::relu>},
      {"leaky_relu", leaky_relu, {number("negative_slope").or_else(0.01)}},
      {"elu", elu, {number("alpha").or_else(1.0)}},
      {"gelu", gelu, {choice("approximate", {"none", "tanh"})}},
      {"silu", silu},
      {"tanh", unary<Fn::tanh>},
      {"sigmoid", unary<Fn::sigmoid>},
      {"exp", unbounded<Fn::exp>},
      {"log", unbounded<Fn::log>},
      {"sqrt", unbounded<Fn::sqrt>},
      {"sin", unary<Fn::sin>},
      {"cos", unary<Fn::cos>},
      {"softmax", softmax, {integer("dim").or_else(Index{-1})}},
      {"dropout", dropout, {number("p", kFraction).or_else(0.5)}},
      {"add", fold<Fn::add>, {}, 2, LayerDef::kMany, true},
      {"sub", fold<Fn::sub>, {}, 2, 2, true},
      {"mul", fold<Fn::mul>, {}, 2, LayerDef::kMany, true},
      {"div", divide, {}, 2, 2, true},
      {"maximum", fold<Fn::maximum>, {}, 2, 2, true},
      {"minimum", minimum, {}, 2, 2, true},
      {"sum", reduce<Reduction::sum>, reduction},
      {"mean", reduce<Reduction::mean>, reduction},
      {"max", reduce<Reduction::max>, reduction},
      {"constant",
       constant,
       {shape("shape", kExtent).or_else(Shape{}), number("value", kFiniteOrNot).required()},
       0,
       0},
  };
}

}  // namespace weft::nn
