// Layers that are matrix products and table look-ups.
#include <fmt/core.h>

#include <utility>

#include "weft/base/error.hpp"
#include "weft/nn/layer.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

constexpr ops::Init kStandardNormal{ops::Init::Kind::normal, 1};

Val project(const LayerCall& call, const std::string& part, Val x, Index features) {
  const Shape shape{features, x.extent(-1)};
  const ops::Init initial = fan_in_uniform(shape);
  const Val y =
      ops::matmul(x, call.weight(part + ".weight", shape, initial), {.transpose_b = true});
  return call.attrs.flag("bias") ? y + call.parameter(part + ".bias", {features}, initial) : y;
}

Val linear(LayerCall& call) {
  const Val x = call.real();
  expect_dims(x, 1, kMaxDims, "[..., features]");
  return project(call, "", x, call.attrs.integer("features"));
}

Val embedding(LayerCall& call) {
  const Shape shape{call.attrs.integer("rows"), call.attrs.integer("features")};
  const Val ids = call.indices(0, shape[0]);
  const Val table = call.weight(".weight", shape, kStandardNormal);
  const Val result = ops::embedding(ids, table);
  if (!call.attrs.flag("sparse")) return result;
  // Ones that derive from the ids belong to their samples, as a constant would not.
  const Val numbers = call.real();
  Val counted = ops::apply(Fn::equal, {numbers, numbers});
  if (const std::optional<Ragged> ragged = ragged_of(ids)) counted = pad_with(counted, *ragged, 0);
  Graph& graph = call.builder.graph();
  graph.nodes[graph.values[table.id].producer].attrs.set("sparse", true);
  graph.lookups.push_back({table.id, ids.id, counted.id, result.id});
  return result;
}

Val position_embedding(LayerCall& call) {
  const Val x = call.real();
  expect_dims(x, 3, kMaxDims, "[batch, time, features]");
  const Index time = x.extent(-2);
  const Index longest = longest_extent(call.operands[0], x.ndim() - 2);
  const Index rows = call.attrs.has("rows") ? call.attrs.integer("rows") : longest;
  if (rows < longest) {
    throw InputError(fmt::format("it has {} rows, but the sequence has length {}", rows, longest));
  }
  const Val table = call.weight(".weight", {rows, x.extent(-1)}, kStandardNormal);
  return x + (rows == time ? table : ops::slice(table, 0, 0, time));
}

Val attention(LayerCall& call) {
  const Val x = call.real();
  expect_dims(x, 3, 3, "[batch, time, features]");
  const Index batch = x.extent(0);
  const Index time = x.extent(1);
  const Index width = x.extent(2);
  const Index heads = call.attrs.integer("heads");
  const Index groups = call.attrs.has("kv_heads") ? call.attrs.integer("kv_heads") : heads;
  if (width % heads != 0) {
    throw InputError(fmt::format("{} features do not divide into {} heads", width, heads));
  }
  if (heads % groups != 0) {
    throw InputError(fmt::format("'kv_heads' ({}) must divide 'heads' ({})", groups, heads));
  }
  const Index depth = width / heads;
  const bool rotary = call.attrs.has("rope");
  if (rotary && depth % 2 != 0) {
    throw InputError(fmt::format("'rope' needs an even head size, but that is {}", depth));
  }

  const auto inner = [&](const char* part, Val from, Index features) {
    return call.builder.name(project(call, part, from, features), call.name + part);
  };
  const auto rotate = [&](Val y) { return rotary ? ops::rope(y, call.attrs.number("rope")) : y; };
  const Shape query_shape{batch, time, groups, heads / groups, depth};
  const Shape key_shape{batch, time, groups, depth};
  const Val q = rotate(ops::reshape(inner(".q", x, width), query_shape));
  const Val k = rotate(ops::reshape(inner(".k", x, groups * depth), key_shape));
  const Val v = ops::reshape(inner(".v", x, groups * depth), key_shape);
  const double dropout = call.mode.training ? call.attrs.number("dropout") : 0;
  const std::optional<Ragged> ragged = heed_time(call);
  // Under a causal mask, only padding sees padding.
  const bool causal = call.attrs.flag("causal");
  const Val mixed = ops::attention(q, k, v, causal, dropout, call.name,
                                   ragged && !causal ? lengths_of(call, *ragged) : Val{});
  mark(mixed, ragged);
  const Val context = call.builder.name(ops::reshape(mixed, x.shape()), call.name + ".context");
  return inner(".out", context, width);
}

Shape leading_dims(Val matrices) {
  Shape shape = matrices.shape();
  shape.resize(shape.size() - 2);
  return shape;
}

Val with_leading_dims(Val matrices, Shape shape) {
  shape.insert(shape.end(), {matrices.extent(-2), matrices.extent(-1)});
  return shape == matrices.shape() ? matrices : ops::expand(matrices, shape);
}

Val swap_last_dims(Val x) {
  Shape order = ops::all_dims(x);
  std::swap(order[order.size() - 2], order.back());
  return ops::transpose(x, order);
}

// As torch.matmul: vectors, matrices, and stacks of matrices that broadcast.
Val matmul(LayerCall& call) {
  Val a = call.real(0);
  const Val b = call.real(1);
  ops::Contraction form{.transpose_a = call.attrs.flag("transpose_a"),
                        .transpose_b = call.attrs.flag("transpose_b")};
  const auto mismatch = [&] {
    return InputError(fmt::format("cannot multiply {}{} by {}{}",
                                  to_string(call.operands[0].shape()),
                                  form.transpose_a ? " transposed" : "", to_string(b.shape()),
                                  form.transpose_b ? " transposed" : ""));
  };
  if (a.ndim() < (form.transpose_a ? 2 : 1) || b.ndim() < (form.transpose_b ? 2 : 1) ||
      a.extent(form.transpose_a ? -2 : -1) !=
          b.extent(form.transpose_b || b.ndim() == 1 ? -1 : -2)) {
    throw mismatch();
  }
  if (b.ndim() <= 2) {
    // All leading dims of `a` count as rows, so `b` needs no copies.
    if (form.transpose_a && a.ndim() > 2) {
      a = swap_last_dims(a);
      form.transpose_a = false;
    }
    return ops::matmul(a, b, form);
  }
  const bool vector = a.ndim() == 1;
  if (vector) a = ops::reshape(a, {1, a.extent(0)});
  std::optional<Shape> stack = broadcast(leading_dims(a), leading_dims(b));
  if (!stack) throw mismatch();
  form.batch_dims = length(*stack);
  a = with_leading_dims(a, *stack);
  const Val y = ops::matmul(a, with_leading_dims(b, *stack), form);
  if (!vector) return y;
  stack->push_back(y.extent(-1));
  return ops::reshape(y, *stack);
}

Val param(LayerCall& call) { return call.weight("", call.attrs.list("shape"), kStandardNormal); }

}  // namespace

LayerTable dense_layers() {
  using namespace field;
  return {
      {"linear",
       linear,
       {integer("features", kExtent).required(), flag("bias", true), text("tie"), nested("init")}},
      {"embedding",
       embedding,
       {integer("rows", kExtent).required(), integer("features", kExtent).required(),
        flag("sparse", false), text("tie"), nested("init")}},
      {"position_embedding", position_embedding, {integer("rows", kExtent), nested("init")}},
      {"attention",
       attention,
       {integer("heads", kCount).required(), integer("kv_heads", kCount), flag("causal", false),
        number("dropout", kFraction).or_else(0.0), flag("bias", true), number("rope", kPositive),
        nested("init")}},
      {"matmul", matmul, {flag("transpose_a", false), flag("transpose_b", false)}, 2, 2},
      {"param", param, {shape("shape", kExtent).required(), nested("init")}, 0, 0},
  };
}

}  // namespace weft::nn
