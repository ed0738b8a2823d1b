#include "weft/nn/sequences.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"

namespace weft::nn {
namespace {

// The dim of a result that has the same indices as a dim of an operand, or -1.
int same_dim(const Rule& rule, int operand, int dim, int output) {
  const DimRule& from = rule.inputs[operand][dim];
  if (from.factor < 0 || from.window || from.scale != 1) return -1;
  const int to = dim_of(rule.outputs[output], from.factor);
  return to >= 0 && rule.outputs[output][to].scale == 1 ? to : -1;
}

[[noreturn]] void refuse_mismatch(const Lengths& a, const Lengths& b) {
  if (a.origin == b.origin) {
    const auto [first, second] = std::ranges::mismatch(a.by_origin, b.by_origin);
    throw InputError(
        fmt::format("its inputs have different lengths: where '{}' has {}, they have {} and {}",
                    a.origin, first - a.by_origin.begin(), *first, *second));
  }
  throw InputError(fmt::format("its inputs have different lengths, those of '{}' and of '{}'",
                               a.origin, b.origin));
}

void trace_node(Graph& graph, const Node& node, bool heeded) {
  const auto is_ragged = [&](ValueId v) { return graph.ragged.contains(v); };
  if (std::ranges::none_of(node.inputs, is_ragged) || is_ragged(node.outputs[0])) return;
  const Rule rule = rule_of(graph, node);
  std::optional<Ragged> found;
  for (int i = 0; i < length(node.inputs); ++i) {
    if (!is_ragged(node.inputs[i])) continue;
    const Ragged from = graph.ragged.at(node.inputs[i]);
    const Ragged to{same_dim(rule, i, from.dim, 0), from.lengths};
    if (to.dim < 0 || same_dim(rule, i, 0, 0) != 0 || (found && found->dim != to.dim)) {
      if (heeded) continue;
      throw InputError(
          fmt::format("dim {} of {} is ragged, and this layer cannot keep its padding apart. The "
                      "batch must stay dim 0, and the ragged dim one dim; sequence_pool removes it",
                      from.dim, to_string(graph.type(node.inputs[i]).shape)));
    }
    if (found && found->lengths != to.lengths)
      refuse_mismatch(graph.lengths[found->lengths], graph.lengths[to.lengths]);
    found = to;
  }
  if (found) graph.ragged[node.outputs[0]] = *found;
}

Val lengths_as(Val like, const Ragged& ragged) {
  Builder& builder = *like.builder;
  return ops::cast(builder.val(builder.graph().lengths[ragged.lengths].value), like.dtype());
}

}  // namespace

std::optional<Ragged> ragged_of(Val x) {
  const std::map<ValueId, Ragged>& all = x.builder->graph().ragged;
  const auto found = all.find(x.id);
  return found == all.end() ? std::nullopt : std::optional(found->second);
}

Val mark(Val x, const std::optional<Ragged>& ragged) {
  if (ragged) x.builder->graph().ragged[x.id] = *ragged;
  return x;
}

int add_lengths(Val lengths, const std::string& origin, Index longest) {
  std::vector<Lengths>& all = lengths.builder->graph().lengths;
  Shape& table = all.emplace_back(Lengths{lengths.id, origin, Shape(longest + 1)}).by_origin;
  std::iota(table.begin(), table.end(), 0);
  return length(all) - 1;
}

void trace_lengths(const LayerCall& call, NodeId first) {
  Graph& graph = call.builder.graph();
  if (call.lengths == LayerCall::Lengths::settled) return;
  for (NodeId n = first; n < length(graph.nodes); ++n)
    trace_node(graph, graph.nodes[n], call.lengths == LayerCall::Lengths::heeded);
}

std::optional<Ragged> heed_lengths_in(LayerCall& call, const Shape& dims) {
  const std::optional<Ragged> ragged = ragged_of(call.operands[0]);
  if (!ragged || !contains(dims, ragged->dim)) return std::nullopt;
  call.lengths = LayerCall::Lengths::heeded;
  return ragged;
}

std::optional<Ragged> heed_lengths_of_any(LayerCall& call) {
  std::optional<Ragged> found;
  for (const Val operand : call.operands) {
    const std::optional<Ragged> ragged = ragged_of(operand);
    if (!ragged) continue;
    const std::vector<Lengths>& all = call.builder.graph().lengths;
    if (found && found->lengths != ragged->lengths)
      refuse_mismatch(all[found->lengths], all[ragged->lengths]);
    if (found && found->dim != ragged->dim) {
      throw InputError(
          fmt::format("its inputs are ragged in dims {} and {}", found->dim, ragged->dim));
    }
    found = ragged;
  }
  if (found) call.lengths = LayerCall::Lengths::heeded;
  return found;
}

std::optional<Ragged> heed_time(LayerCall& call, int operand) {
  const std::optional<Ragged> ragged = ragged_of(call.operands[operand]);
  if (ragged && ragged->dim != 1) {
    throw InputError(
        fmt::format("it needs [batch, time, ...], but the ragged dim of {} is {}; transpose it",
                    to_string(call.operands[operand].shape()), ragged->dim));
  }
  call.lengths = LayerCall::Lengths::heeded;
  return ragged;
}

Val lengths_of(const LayerCall& call, const Ragged& ragged) {
  return ops::cast(call.builder.val(call.builder.graph().lengths[ragged.lengths].value),
                   call.mode.dtype);
}

Val time_lengths(LayerCall& call, int operand) {
  if (const std::optional<Ragged> ragged = heed_time(call, operand))
    return lengths_of(call, *ragged);
  const Val x = call.operands[operand];
  return ops::constant(call.builder, static_cast<double>(x.extent(1)), call.mode.dtype,
                       {x.extent(0)});
}

Index longest_extent(Val x, int dim) {
  const std::optional<Ragged> ragged = ragged_of(x);
  if (!ragged || ragged->dim != dim) return x.extent(dim);
  return x.builder->graph().lengths[ragged->lengths].by_origin.back();
}

Val within(Val x, int dim, Val lengths) {
  const Val places = along(ops::iota(*x.builder, x.extent(dim), lengths.dtype()), dim, x.ndim());
  return ops::apply(Fn::less, {places, along(lengths, 0, x.ndim())});
}

Val pad_with(Val x, const Ragged& ragged, double padding) {
  return ops::where(within(x, ragged.dim, lengths_as(x, ragged)), x, padding);
}

Val count_within(Val x, const Ragged& ragged, const Shape& dims) {
  Index others = 1;
  for (const Index dim : dims)
    others *= dim == 0 || dim == ragged.dim ? 1 : x.extent(static_cast<int>(dim));
  const Val lengths = lengths_as(x, ragged);
  return (contains(dims, 0) ? total(lengths) : along(lengths, 0, x.ndim())) *
         static_cast<double>(others);
}

Ragged derive_lengths(const LayerCall& call, const Ragged& from, const LengthRule& rule,
                      Index extent) {
  Builder& builder = call.builder;
  std::vector<Lengths>& all = builder.graph().lengths;
  Lengths made = all[from.lengths];
  for (Index& n : made.by_origin) {
    if (n > 0)
      n = std::clamp<Index>(floor_div(n * rule.times + rule.plus, rule.over), 0, rule.most);
  }
  for (int known = 0; known < length(all); ++known) {
    if (all[known].origin == made.origin && all[known].by_origin == made.by_origin)
      return {from.dim, known};
  }
  // Later layers may share them, so they lie outside all regions. There is no op that rounds down,
  // but the new length is the number of places j with (j + 1) * over <= n * times + plus.
  const ValueId region = std::exchange(builder.context.region, kNone);
  const Val old = along(lengths_of(call, from), 0, 2);
  const Val room = ops::where(
      old, old * static_cast<double>(rule.times) + static_cast<double>(rule.plus + 1), 0);
  const Val needed =
      (ops::iota(builder, extent, call.mode.dtype) + 1) * static_cast<double>(rule.over);
  made.value = ops::sum(ops::apply(Fn::less, {needed, room}), {1}).id;
  builder.context.region = region;
  all.push_back(std::move(made));
  return {from.dim, length(all) - 1};
}

Val end_of(Val x, Val lengths, bool last) {
  const Val places = along(ops::iota(*x.builder, x.extent(1), x.dtype()), 1, x.ndim());
  const Val wanted = last ? lengths - 1 : ops::where(lengths, ops::scalar(x, 0), -1);
  return ops::sum(ops::where(ops::apply(Fn::equal, {places, along(wanted, 0, x.ndim())}), x, 0),
                  {1});
}

Val reduce_within(LayerCall& call, Reduction kind, const Shape& dims, bool keep) {
  const Val x = call.real();
  const std::optional<Ragged> ragged = heed_lengths_in(call, dims);
  if (!ragged) {
    if (kind == Reduction::max) return ops::max(x, dims, keep);
    return kind == Reduction::sum ? ops::sum(x, dims, keep) : ops::mean(x, dims, keep);
  }
  const bool largest = kind == Reduction::max;
  const Val padded = pad_with(x, *ragged, largest ? -kInfinity : 0);
  const Val result = largest ? ops::max(padded, dims, keep) : ops::sum(padded, dims, keep);
  if (kind == Reduction::sum) return result;
  Val count = count_within(x, *ragged, dims);
  if (count.ndim() > 0) count = along(ops::reshape(count, {x.extent(0)}), 0, result.ndim());
  if (largest) return ops::where(count, result, 0);
  if (result.ndim() == 0) call.name_count(count);
  return result / ops::at_least(count, 1);
}

void expose_lengths(Builder& builder, const std::string& name) {
  Graph& graph = builder.graph();
  const Val x = builder.val(graph.find(name));
  const Ragged ragged = graph.ragged.at(x.id);
  const Builder::Context outer =
      std::exchange(builder.context, {.layer = graph.producer(x.id).layer});
  const Val lengths = builder.val(graph.lengths[ragged.lengths].value);
  // Integers are masked as f64, which holds any of 32 bits.
  const Val real = is_float(x.dtype()) ? x : ops::cast(x, DType::f64);
  builder.name(ops::cast(pad_with(real, ragged, 0), x.dtype()), name + ":padded");
  builder.name(ops::cast(lengths, DType::i64), lengths_name(name));
  builder.context = outer;
}

}  // namespace weft::nn
