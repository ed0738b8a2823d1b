#include "weft/nn/regions.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"
#include "weft/ir/regions.hpp"
#include "weft/nn/layer.hpp"

namespace weft::nn {
namespace {

bool is_condition(const Node& node) { return node.op->name == "condition"; }

// What a region and those around it come to.
struct Scope {
  ValueId whole = kNone;      // the innermost condition without dims
  ValueId by_sample = kNone;  // the innermost one for each sample
  double share = 1;
};

// Where the samples of the batch are in each value and each node.
class Samples {
 public:
  explicit Samples(const Graph& graph)
      : graph_(graph), dims_(graph.values.size(), -1), scopes_{{kNone, {}}} {
    for (const Node& node : graph.nodes) {
      if (!is_condition(node)) continue;
      Scope scope = scopes_.at(node.region);
      const Shape& shape = graph.type(node.outputs[0]).shape;
      (shape.empty() ? scope.whole : scope.by_sample) = node.outputs[0];
      scope.share *= node.attrs.number("share");
      scopes_[node.outputs[0]] = scope;
      if (!shape.empty()) batch_ = shape[0];
    }
    if (batch_ == 0) return;
    for (const Node& node : graph.nodes) trace(node);
  }

  struct Use {
    int factor = kNone;     // that carries the samples through the node
    bool combines = false;  // several samples reach one element of a result
  };

  Use use_of(const Node& node, const Rule& rule) const {
    Use use;
    for (int i = 0; i < length(node.inputs); ++i) {
      if (dim(node.inputs[i]) < 0) continue;
      const DimRule& from = rule.inputs[i][dim(node.inputs[i])];
      const bool kept = from.factor >= 0 && !from.window && rule.factors[from.factor] % batch_ == 0;
      if (!kept || (use.factor != kNone && use.factor != from.factor)) return {kNone, true};
      use.factor = from.factor;
    }
    const auto lacks_it = [&](const std::vector<DimRule>& dims) {
      return dim_of(dims, use.factor) < 0;
    };
    use.combines = use.factor != kNone && std::ranges::any_of(rule.outputs, lacks_it);
    return use;
  }

  int dim(ValueId value) const { return value < length(dims_) ? dims_[value] : -1; }
  const Scope& scope(ValueId region) const { return scopes_.at(region); }
  Index batch() const { return batch_; }

 private:
  void trace(const Node& node) {
    if ((is_input(node) || is_condition(node)) && graph_.type(node.outputs[0]).ndim() > 0) {
      dims_[node.outputs[0]] = 0;
      return;
    }
    const Rule rule = rule_of(graph_, node);
    const int factor = use_of(node, rule).factor;
    for (int o = 0; factor != kNone && o < length(node.outputs); ++o)
      dims_[node.outputs[o]] = dim_of(rule.outputs[o], factor);
    // Joined to other rows, or cut from them, samples still lie along the same dim.
    if (node.op->name != "concat" && node.op->name != "slice") return;
    for (const ValueId input : node.inputs) {
      if (dim(input) == node.attrs.integer("dim")) dims_[node.outputs[0]] = dim(input);
    }
  }

  const Graph& graph_;
  Index batch_ = 0;  // 0 if no region is by sample
  std::vector<int> dims_;
  std::map<ValueId, Scope> scopes_;
};

class Lowering {
 public:
  explicit Lowering(Builder& builder)
      : builder_(builder), graph_(builder.graph()), samples_(graph_) {
    regions_.reserve(graph_.nodes.size());
    for (const Node& node : graph_.nodes) regions_.push_back(node.region);
  }

  void run() {
    // The tree is needed until every read has its mask.
    for (NodeId n = 0; n < length(regions_); ++n) mask_operands(n);
    for (NodeId n = 0; n < length(regions_); ++n) {
      const Scope& scope = samples_.scope(regions_[n]);
      if (scope.by_sample != kNone) select_rows(n, scope.by_sample);
      graph_.nodes[n].region = scope.whole;
      const bool by_rows = graph_.nodes[n].rows != kNone;
      graph_.nodes[n].share = (by_rows ? scope : samples_.scope(scope.whole)).share;
    }
    reorder(graph_, count_to(length(regions_)));
  }

 private:
  void mask_operands(NodeId n) {
    const Node node = graph_.nodes[n];
    const ValueId own = samples_.scope(node.region).by_sample;
    const bool combines = own != kNone && samples_.use_of(node, rule_of(graph_, node)).combines;
    for (int i = 0; i < length(node.inputs); ++i) {
      ValueId value = node.inputs[i];
      const int dim = samples_.dim(value);
      const NodeId producer = graph_.values[value].producer;
      const ValueId theirs = samples_.scope(regions_[producer]).by_sample;
      if (dim < 0 && theirs != kNone && graph_.nodes[producer].origin != node.origin &&
          may_be_undefined(producer)) {
        const ValueId safe = masked_if_idle(value, theirs);
        graph_.nodes[n].inputs[i] = safe;
      }
      if (dim < 0 || !is_float(graph_.type(value).dtype)) continue;
      // A condition is 0 wherever its parent is.
      if (!is_within(graph_, node.region, theirs) && !is_condition(graph_.nodes[producer]))
        value = masked(value, dim, theirs, producer);
      if (combines) value = masked(value, dim, own, n);
      graph_.nodes[n].inputs[i] = value;
    }
  }

  // What has no samples is computed even if a region has none. Its gradient is then zero times a
  // slope that need not be finite.
  bool may_be_undefined(NodeId n) const {
    const Node& node = graph_.nodes[n];
    if (node.role != Role::backward || node.ties.empty()) return false;
    const Node& origin = graph_.nodes[node.origin];
    const Linearity linearity = origin.op->linearity;
    return samples_.dim(origin.outputs[0]) < 0 && !origin.inputs.empty() &&
           linearity != Linearity::moves && linearity != Linearity::jointly &&
           origin.op->name != "reshard";
  }

  // Zero if no sample of the whole batch meets the condition.
  ValueId masked_if_idle(ValueId value, ValueId condition) {
    const Node host = graph_.producer(value);
    const ValueId whole = samples_.scope(regions_[graph_.values[value].producer]).whole;
    builder_.context = {host.role, host.layer, host.origin, whole};
    const Val x = builder_.val(value);
    return ops::where(ops::cast(ops::max(builder_.val(condition), {0}), x.dtype()), x, 0).id;
  }

  // With zeros for the samples that a condition leaves out. The mask goes with the node `beside`.
  ValueId masked(ValueId value, int dim, ValueId condition, NodeId beside) {
    const Node host = graph_.nodes[beside];
    const std::tuple key(value, host.region, host.role);
    if (const auto found = masks_.find(key); found != masks_.end()) return found->second;
    const Val x = builder_.val(value);
    const ValueId rows = rows_of(condition, x.extent(dim));
    const Scope& scope = samples_.scope(host.region);
    builder_.context = {host.role, host.layer, host.origin, scope.whole};
    const Val holds = ops::cast(along(builder_.val(rows), dim, x.ndim()), x.dtype());
    const Val result = ops::where(holds, x, 0);
    if (dim == 0) {
      Node& mask = graph_.nodes.back();
      mask.rows = rows;
      mask.row_factor = 0;
      mask.share = scope.share;
    }
    is_mask_.insert(result.id);
    return masks_[key] = result.id;
  }

  // The condition, repeated for a dim that has several indices for each sample.
  ValueId rows_of(ValueId condition, Index extent) {
    const Index batch = samples_.batch();
    if (extent == batch) return condition;
    const auto [entry, is_new] = repeated_.emplace(std::pair(condition, extent), kNone);
    if (!is_new) return entry->second;
    const NodeId producer = graph_.values[condition].producer;
    builder_.context = {.layer = graph_.nodes[producer].layer,
                        .region = samples_.scope(condition).whole};
    const Val column = along(builder_.val(condition), 0, 2);
    return entry->second = ops::reshape(ops::expand(column, {batch, extent / batch}), {extent}).id;
  }

  // Rows can be packed together only where they are the first dim.
  void select_rows(NodeId n, ValueId condition) {
    const Node node = graph_.nodes[n];
    const Rule rule = rule_of(graph_, node);
    Node unmasked = node;
    for (ValueId& input : unmasked.inputs) {
      while (is_mask_.contains(input)) input = graph_.producer(input).inputs[1];
    }
    const int factor = samples_.use_of(unmasked, rule).factor;
    if (factor == kNone || rule.placed_rows) return;
    for (int slot = 0; slot < length(node.inputs) + length(node.outputs); ++slot) {
      if (dim_of(rule.slot(slot), factor) > 0) return;
    }
    const ValueId rows = rows_of(condition, rule.factors[factor]);
    graph_.nodes[n].rows = rows;
    graph_.nodes[n].row_factor = factor;
  }

  Builder& builder_;
  Graph& graph_;
  Samples samples_;
  std::vector<ValueId> regions_;  // of the nodes as they came
  std::map<std::tuple<ValueId, ValueId, Role>, ValueId> masks_;
  std::set<ValueId> is_mask_;
  std::map<std::pair<ValueId, Index>, ValueId> repeated_;
};

}  // namespace

void check_regions(const Graph& graph) {
  if (std::ranges::none_of(graph.nodes, is_condition)) return;
  const Samples samples(graph);
  for (const Node& node : graph.nodes) {
    const ValueId condition = samples.scope(node.region).by_sample;
    if (condition == kNone || !samples.use_of(node, rule_of(graph, node)).combines) continue;
    const Layer& layer = graph.layers[node.layer];
    throw InputError(layer.where,
                     fmt::format("layer '{}' ({}) combines samples, but its condition differs from "
                                 "sample to sample",
                                 layer.name, layer.op));
  }
}

void lower_regions(Builder& builder) {
  if (std::ranges::none_of(builder.graph().nodes, is_condition)) return;
  const Builder::Context outer = builder.context;
  Lowering(builder).run();
  builder.context = outer;
}

}  // namespace weft::nn
