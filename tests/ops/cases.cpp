#include "ops/cases.hpp"

namespace weft::sweep {
namespace {

using Cases = std::vector<Case>;
using ops::Windows;

Operand positive(const Shape& shape) { return {shape, 0.25, 3}; }
Operand channels_last(const Shape& shape) { return {.shape = shape, .channels_last = true}; }

double first(const Tensors& in, const Shape& at) { return in[0](at); }

Case function(Fn fn, const std::string& variant, const std::vector<Operand>& operands,
              const Shape& shape, Slope slope = Slope::measured) {
  return {std::string(to_string(fn)) + variant,
          operands,
          [fn](const Site& s) { return ops::apply(fn, s.in); },
          shape,
          reference::function(fn),
          slope};
}

void add_functions(Cases& cases) {
  const Shape shape{3, 21};
  for (const Fn fn : {Fn::neg, Fn::abs, Fn::exp, Fn::expm1, Fn::sin, Fn::cos, Fn::tanh, Fn::sigmoid,
                      Fn::relu, Fn::gelu, Fn::gelu_tanh, Fn::gelu_slope, Fn::gelu_tanh_slope}) {
    cases.push_back(function(fn, "", {{shape}}, shape));
  }
  for (const Fn fn : {Fn::log, Fn::log1p, Fn::sqrt}) {
    cases.push_back(function(fn, "", {positive(shape)}, shape));
  }
  for (const Fn fn : {Fn::add, Fn::sub, Fn::mul, Fn::div, Fn::maximum}) {
    cases.push_back(function(fn, "", {{shape}, positive(shape)}, shape));
    cases.push_back(function(fn, "_broadcast", {{{3, 1, 4}}, positive({5, 1})}, {3, 5, 4}));
    cases.push_back(function(fn, "_scalar", {{}, positive({1, 4})}, {1, 4}));
  }
  cases.push_back(
      function(Fn::mul, "_by_channel", {channels_last({2, 3, 4, 2}), {{3, 1, 1}}}, {2, 3, 4, 2}));
  cases.push_back(
      function(Fn::add, "_mixed_orders", {{{2, 3, 4}}, channels_last({2, 3, 4})}, {2, 3, 4}));
  cases.push_back(function(Fn::less, "", {{shape}, {{21}}}, shape, Slope::zero));
  cases.push_back(function(Fn::finite, "", {{shape}}, shape, Slope::zero));
  cases.push_back({"equal",
                   {integers(shape, 0, 3), integers({21}, 0, 3)},
                   [](const Site& s) {
                     return ops::apply(Fn::equal, {ops::cast(s.in[0], s.precision),
                                                   ops::cast(s.in[1], s.precision)});
                   },
                   shape,
                   reference::function(Fn::equal),
                   Slope::zero});
  cases.push_back({"where",
                   {integers({3, 1}, 0, 2), {shape}, {{21}}},
                   [](const Site& s) {
                     return ops::apply(Fn::where,
                                       {ops::cast(s.in[0], s.precision), s.in[1], s.in[2]});
                   },
                   shape,
                   reference::function(Fn::where)});
}

Case unchanged(const std::string& name, const Operand& x, const std::function<Val(Val)>& op,
               Slope slope = Slope::measured) {
  return {name, {x}, [op](const Site& s) { return op(s.in[0]); }, x.shape, first, slope};
}

Case dropout(const std::string& name, const Operand& x, double p) {
  return {name,
          {x},
          [=](const Site& s) { return ops::dropout(s.in[0], p, name); },
          x.shape,
          reference::dropout(p, name)};
}

Case state(const std::string& name, const Shape& shape, ops::Init init) {
  const auto build = [=](const Site& s) {
    return ops::state(s.builder, name, ops::StateKind::parameter, shape, s.precision, init);
  };
  return {name, {}, build, shape, reference::initial(shape, init, name), Slope::zero};
}

Case iota(const std::string& name, std::optional<DType> dtype) {
  const auto build = [=](const Site& s) {
    return ops::cast(ops::iota(s.builder, 7, dtype.value_or(s.precision)), s.precision);
  };
  return {name,
          {},
          build,
          {7},
          [](const Tensors&, const Shape& at) { return static_cast<double>(at[0]); },
          Slope::zero};
}

void add_sources_and_identities(Cases& cases) {
  using Kind = ops::Init::Kind;
  cases.insert(
      cases.end(),
      {
          state("state_constant", {3, 2}, {Kind::constant, 1.5}),
          state("state_uniform", {3, 5, 7}, {Kind::uniform, 0.5}),
          state("state_normal", {5, 1, 9}, {Kind::normal, 2}),
          state("state_scalar", {}, {Kind::normal, 1}),
          iota("iota", std::nullopt),
          iota("iota_i32", DType::i32),
          iota("iota_i64", DType::i64),
          {"constant",
           {},
           [](const Site& s) { return ops::constant(s.builder, 0.1, s.precision, {2, 3}); },
           {2, 3},
           [](const Tensors&, const Shape&) { return 0.1; },
           Slope::zero},
          {"cast_bf16",
           {{{3, 21}}},
           [](const Site& s) { return ops::cast(ops::cast(s.in[0], DType::bf16), s.precision); },
           {3, 21},
           [](const Tensors& in, const Shape& at) { return rounded(in[0](at), DType::bf16); },
           Slope::rounded},
          unchanged("identity", {{3, 4}}, [](Val x) { return ops::reshape(x, x.shape()); }),
          unchanged("reshard", channels_last({2, 3, 4}), [](Val x) { return ops::reshard(x, {}); }),
          unchanged("stop_gradient", {{3, 4}}, ops::stop_gradient, Slope::zero),
          unchanged(
              "reorder", channels_last({2, 18, 3, 6}),
              [](Val x) { return x.builder->emit("reorder", {x}, {{"channels_last", false}}); }),
          dropout("dropout", {{3, 5, 7}}, 0.3),
          dropout("dropout_channels_last", channels_last({2, 3, 5, 3}), 0.5),
          dropout("dropout_one_column", {{9, 1}}, 0.5),
          dropout("dropout_everything", {{4, 3}}, 1),
      });
}

Case reduction(const std::string& name, Combiner combiner, const Operand& x, const Shape& dims,
               bool keep, const Shape& shape) {
  const auto op = combiner == Combiner::sum ? ops::sum : ops::max;
  return {name,
          {x},
          [=](const Site& s) { return op(s.in[0], dims, keep); },
          shape,
          reference::reduction(dims, keep, combiner)};
}

void add_reductions(Cases& cases) {
  for (const Combiner how : {Combiner::sum, Combiner::max}) {
    const std::string op = how == Combiner::sum ? "sum" : "max";
    cases.insert(cases.end(), {
                                  reduction(op + "_rows", how, {{4, 37}}, {1}, true, {4, 1}),
                                  reduction(op + "_columns", how, {{5, 3, 4}}, {0, 1}, false, {4}),
                                  reduction(op + "_middle", how, {{3, 5, 2}}, {1}, false, {3, 2}),
                                  reduction(op + "_all", how, {{3, 4}, -3, -1}, {0, 1}, false, {}),
                                  reduction(op + "_one_element", how, {{3, 1}}, {1}, true, {3, 1}),
                                  reduction(op + "_by_channel", how, channels_last({2, 3, 4, 2}),
                                            {0, 2, 3}, true, {1, 3, 1, 1}),
                                  reduction(op + "_channels", how, channels_last({2, 3, 4, 2}), {1},
                                            true, {2, 1, 4, 2}),
                              });
  }
  const auto column_sum = [](const Tensors& in, const Shape& at) {
    return reference::reduction({0}, true, Combiner::sum)(in, {0, at[1], at[2]});
  };
  cases.push_back({"shard_sum",
                   {{{4, 3, 2}}},
                   [](const Site& s) { return ops::shard_sum(s.in[0], false); },
                   {4, 3, 2},
                   column_sum});
}

Case reshape(const std::string& name, const Operand& x, const Shape& shape) {
  return {name,
          {x},
          [=](const Site& s) { return ops::reshape(s.in[0], shape); },
          shape,
          reference::reshape(shape)};
}

Case expand(const std::string& name, const Operand& x, const Shape& shape) {
  return {name,  {x},   [=](const Site& s) { return ops::expand(s.in[0], shape); },
          shape, first, x.dtype ? Slope::zero : Slope::measured};
}

Case transpose(const std::string& name, const Operand& x, const Shape& order, const Shape& shape) {
  return {name,
          {x},
          [=](const Site& s) { return ops::transpose(s.in[0], order); },
          shape,
          reference::transpose(order),
          x.dtype ? Slope::zero : Slope::measured};
}

Case slice(const std::string& name, const Operand& x, int dim, Index start, const Shape& shape) {
  return {name,
          {x},
          [=](const Site& s) { return ops::slice(s.in[0], dim, start, start + shape[dim]); },
          shape,
          reference::laid_along(dim, -start),
          x.dtype ? Slope::zero : Slope::measured};
}

Case concat(const std::string& name, const std::vector<Operand>& parts, int dim,
            const Shape& shape) {
  return {name, parts, [=](const Site& s) { return ops::concat(s.in, dim); }, shape,
          reference::laid_along(dim, 0)};
}

void add_movement(Cases& cases) {
  const Attrs padding{
      {"dim", Index{1}}, {"start", Index{2}}, {"stop", Index{5}}, {"extent", Index{6}}};
  cases.insert(
      cases.end(),
      {
          reshape("reshape_to_heads", {{2, 3, 12}}, {2, 3, 3, 4}),
          reshape("reshape_flatten", channels_last({3, 4, 2, 2}), {3, 16}),
          reshape("reshape_common_divisor", {{6, 4, 5}}, {4, 6, 5}),
          reshape("reshape_coprime", {{3, 4, 2}}, {4, 3, 2}),
          reshape("reshape_ones", {{1, 4, 1, 3}}, {4, 1, 1, 3, 1}),
          expand("expand", {{3, 1}}, {2, 3, 9}),
          expand("expand_channels_last", channels_last({1, 3, 4}), {2, 2, 3, 4}),
          expand("expand_integers", integers({3, 1}, -9, 9, DType::i64), {2, 3, 9}),
          transpose("transpose", {{17, 19}}, {1, 0}, {19, 17}),
          transpose("transpose_cycle", channels_last({2, 3, 4, 5}), {2, 0, 3, 1}, {4, 2, 5, 3}),
          transpose("transpose_integers", integers({3, 4}, -9, 9), {1, 0}, {4, 3}),
          slice("slice", {{3, 7, 2}}, 1, 2, {3, 4, 2}),
          slice("slice_one_column", {{4, 5}}, 1, 4, {4, 1}),
          slice("slice_channels", channels_last({2, 5, 3}), 1, 1, {2, 2, 3}),
          slice("slice_integers", integers({3, 9}, -9, 9, DType::i64), 1, 1, {3, 8}),
          concat("concat", {{{3, 2}}, {{3, 1}}, {{3, 9}}}, 1, {3, 12}),
          concat("concat_mixed_orders", {channels_last({2, 3, 4}), {{2, 2, 4}}}, 1, {2, 5, 4}),
          {"pad",
           {{{2, 3, 4}}},
           [=](const Site& s) { return s.builder.emit("pad", s.in, padding); },
           {2, 6, 4},
           reference::laid_along(1, 2)},
      });
}

Case matmul(const std::string& name, const Shape& a, const Shape& b, ops::Contraction form,
            const Shape& shape) {
  return {name,
          {{a}, {b}},
          [=](const Site& s) { return ops::matmul(s.in[0], s.in[1], form); },
          shape,
          reference::matmul(form)};
}

Case embedding(const std::string& name, const Operand& ids, const Shape& table,
               const Shape& shape) {
  return {name,
          {ids, {table}},
          [](const Site& s) { return ops::embedding(s.in[0], s.in[1]); },
          shape,
          reference::embedding};
}

void add_products(Cases& cases) {
  cases.insert(
      cases.end(),
      {
          matmul("matmul", {3, 4}, {4, 5}, {}, {3, 5}),
          matmul("matmul_transposed_a", {4, 3}, {4, 5}, {0, 1, true, false}, {3, 5}),
          matmul("matmul_linear", {2, 3, 4}, {5, 4}, {0, 1, false, true}, {2, 3, 5}),
          matmul("matmul_batched", {2, 4, 3}, {2, 5, 4}, {1, 1, true, true}, {2, 3, 5}),
          matmul("matmul_two_inner_dims", {3, 2, 4}, {2, 4, 3, 2}, {0, 2}, {3, 3, 2}),
          matmul("matmul_vector", {3, 4}, {4}, {}, {3}),
          matmul("matmul_outer", {3}, {4}, {0, 0}, {3, 4}),
          embedding("embedding", integers({3, 4}, 0, 5), {5, 3}, {3, 4, 3}),
          embedding("embedding_ids_outside", integers({9}, -2, 6, DType::i64), {4, 2}, {9, 2}),
          {"embedding_grad",
           {integers({2, 6}, 0, 4), {{2, 6, 3}}},
           [](const Site& s) {
             return s.builder.emit("embedding_grad", s.in, {{"shape", Shape{5, 3}}});
           },
           {5, 3},
           reference::embedding_grad},
      });
}

// A field, the windows over it, and the extents that they leave.
struct Geometry {
  std::string name;
  Shape field;
  Windows windows;
  Shape windowed;
  Index groups = 1;
  Index out_channels = 3;
};

void add_windowed(Cases& cases, const Geometry& g) {
  const Windows& w = g.windows;
  Shape pooled{g.field[0], g.field[1]};
  pooled.insert(pooled.end(), g.windowed.begin(), g.windowed.end());
  Shape y = pooled;
  y[1] = g.out_channels;
  Shape weight{g.out_channels, g.field[1] / g.groups};
  weight.insert(weight.end(), w.kernel.begin(), w.kernel.end());
  const Attrs attrs{{"kernel", w.kernel},
                    {"stride", w.stride},
                    {"padding", w.padding},
                    {"dilation", w.dilation},
                    {"shape", weight}};
  const Operand x = channels_last(g.field);
  const Operand small_weight{weight, -0.5, 0.5};

  cases.insert(
      cases.end(),
      {
          {"conv_" + g.name,
           {x, small_weight},
           [=](const Site& s) { return ops::conv(s.in[0], s.in[1], w); },
           y,
           reference::conv(w)},
          {"conv_transpose_" + g.name,
           {{y}, small_weight},
           [=](const Site& s) { return ops::conv_transpose(s.in[0], s.in[1], w, g.field); },
           g.field,
           reference::conv_transpose(w, g.groups)},
          {"conv_grad_weight_" + g.name,
           {x, {y, -0.5, 0.5}},
           [=](const Site& s) { return s.builder.emit("conv_grad_weight", s.in, attrs); },
           weight,
           reference::conv_grad_weight(w, g.groups)},
      });
  if (g.groups > 1) return;
  cases.insert(cases.end(),
               {
                   {"sum_pool_" + g.name,
                    {x},
                    [=](const Site& s) { return ops::sum_pool(s.in[0], w); },
                    pooled,
                    reference::pool(w, Combiner::sum)},
                   {"sum_pool_transpose_" + g.name,
                    {channels_last(pooled)},
                    [=](const Site& s) { return ops::sum_pool_transpose(s.in[0], w, g.field); },
                    g.field,
                    reference::sum_pool_transpose(w)},
               });
  // A window of nothing but padding has no largest element.
  if (w.padding[0] >= w.kernel[0]) return;
  cases.push_back({"max_pool_" + g.name,
                   {x},
                   [=](const Site& s) { return ops::max_pool(s.in[0], w); },
                   pooled,
                   reference::pool(w, Combiner::max)});
}

void add_windows(Cases& cases) {
  // Windows are {kernel, stride, padding, dilation}.
  const std::vector<Geometry> geometries{
      {"1d", {2, 2, 7}, {{3}, {1}, {1}, {1}}, {7}},
      {"1d_dilated", {1, 2, 11}, {{3}, {2}, {2}, {3}}, {5}},
      {"1d_stride_beyond_kernel", {2, 1, 12}, {{2}, {3}, {1}, {1}}, {5}},
      {"1d_padding_beyond_kernel", {1, 2, 4}, {{2}, {1}, {3}, {1}}, {9}},
      {"1d_depthwise", {2, 3, 6}, {{3}, {1}, {1}, {1}}, {6}, 3, 3},
      {"2d", {2, 2, 5, 6}, {{3, 2}, {2, 2}, {1, 0}, {1, 1}}, {3, 3}},
      {"2d_grouped", {1, 4, 4, 5}, {{2, 3}, {1, 2}, {0, 1}, {2, 1}}, {2, 3}, 2, 6},
      {"3d", {1, 2, 4, 3, 5}, {{2, 3, 1}, {2, 1, 2}, {1, 1, 0}, {1, 1, 1}}, {3, 3, 3}, 1, 2},
  };
  for (const Geometry& geometry : geometries) add_windowed(cases, geometry);
}

Case norm(const std::string& name, const Operand& x, bool center, bool bias) {
  std::vector<Operand> operands(bias ? 3 : 2, {{x.shape.back()}});
  operands[0] = x;
  const auto build = [=](const Site& s) {
    return ops::norm(s.in[0], s.in[1], bias ? s.in[2] : Val{}, 0.01, center);
  };
  return {name, operands, build, x.shape, reference::norm(0.01, center)};
}

Case rope(const std::string& name, const Shape& shape) {
  return {name,
          {{shape}},
          [](const Site& s) { return ops::rope(s.in[0], 100); },
          shape,
          reference::rope(100)};
}

Case attention(const std::string& name, const Shape& q, bool causal, double p) {
  const Shape kv{q[0], q[1], q[2], q[4]};
  return {name,
          {{q}, {kv}, {kv}},
          [=](const Site& s) { return ops::attention(s.in[0], s.in[1], s.in[2], causal, p, name); },
          q,
          p == 0 ? reference::attention(causal) : nullptr};
}

void add_fused(Cases& cases) {
  cases.insert(cases.end(),
               {
                   norm("layer_norm", {{2, 3, 37}}, true, true),
                   norm("layer_norm_no_bias", channels_last({2, 3, 5}), true, false),
                   norm("layer_norm_long_row", {{1030}, 1, 4}, true, true),
                   norm("rms_norm", {{4, 6}}, false, false),
                   norm("rms_norm_one_column", {{4, 1}}, false, true),
                   rope("rope", {2, 5, 2, 3, 4}),
                   rope("rope_long", {1, 70, 6}),
                   rope("rope_wide", {1, 2, 260}),
                   attention("attention", {2, 5, 3, 1, 4}, false, 0),
                   attention("attention_causal_grouped", {2, 5, 2, 3, 4}, true, 0),
                   attention("attention_dropout", {3, 6, 1, 3, 2}, false, 0.3),
                   attention("attention_causal_grouped_dropout", {2, 7, 3, 2, 3}, true, 0.25),
               });
}

}  // namespace

const std::vector<Case>& all_cases() {
  static const Cases cases = [] {
    Cases all;
    for (const auto add : {add_functions, add_sources_and_identities, add_reductions, add_movement,
                           add_products, add_windows, add_fused, add_sequences, add_compression}) {
      add(all);
    }
    return all;
  }();
  return cases;
}

}  // namespace weft::sweep
