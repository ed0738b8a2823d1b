#include "weft/partition/micro_batches.hpp"

#include <fmt/core.h>

#include <map>
#include <optional>

#include "weft/base/error.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"

namespace weft {
namespace {

class Splitter {
 public:
  Splitter(Graph& graph, Index batch, const ParallelSettings& settings, const OpTable& ops)
      : graph_(graph),
        builder_(graph, ops),
        settings_(settings),
        batch_(batch),
        count_(static_cast<int>(std::min<Index>(settings.micro_batches, batch))),
        values_(graph.values.size()),
        nodes_(graph.nodes.size()) {
    for (ValueId v = 0; v < length(values_); ++v) values_[v].whole = v;
    if (settings.zero.stage >= 2) find_gradient_parts();
  }

  void run() {
    for (NodeId n = 0; n < length(nodes_); ++n) visit(n);
    for (NamedValue& output : graph_.outputs) output.value = whole(output.value);
    for (Update& update : graph_.updates) update.value = whole(update.value);
    for (NamedValue& entry : graph_.names) {
      const Known& known = values_[entry.value];
      entry.value = known.dim >= 0 ? known.pieces[0] : known.whole;
    }
  }

 private:
  struct Known {
    int dim = -1;  // that is split; -1 for a value that is made whole
    std::vector<ValueId> pieces;
    ValueId whole = kNone;     // kNone until the pieces have been joined
    bool learned = false;      // depends on state
    int mixed_by = kNone;      // the layer that makes it depend on state and all micro-batches
    NodeId parameter = kNone;  // to whose gradient it is added
  };

  struct Copies {
    int factor = -1;  // that is split
    std::vector<NodeId> nodes;
  };

  // From ZeRO stage 2 on, running sums of gradients are kept in the parameter's update layout.
  void find_gradient_parts() {
    for (NodeId n = length(nodes_) - 1; n >= 0; --n) {
      const Node& node = graph_.nodes[n];
      NodeId parameter = kNone;
      if (node.role == Role::update) parameter = node.origin;
      if (node.role == Role::backward && node.op->linearity == Linearity::jointly) {
        parameter = values_[node.outputs[0]].parameter;
      }
      if (parameter == kNone) continue;
      const Shape& shape = graph_.type(graph_.nodes[parameter].outputs[0]).shape;
      for (const ValueId input : node.inputs) {
        if (graph_.producer(input).role == Role::backward && graph_.type(input).shape == shape) {
          values_[input].parameter = parameter;
        }
      }
    }
  }

  bool is_splittable(const Rule& rule, int factor) const {
    if (factor < 0 || rule.factors[factor] % batch_ != 0) return false;
    return std::ranges::none_of(rule.inputs, [&](const std::vector<DimRule>& dims) {
      const int d = dim_of(dims, factor);
      return d >= 0 && dims[d].window;
    });
  }

  // The factor that carries the batch through a node, or -1 if it must run on whole values.
  int batch_factor(const Node& node, const Rule& rule) const {
    if (is_input(node)) return rule.factors.empty() ? -1 : 0;
    // A parameter with a row for each sample has its gradient in pieces, but is updated once.
    if (node.role == Role::update) return -1;
    std::optional<int> factor;
    for (int i = 0; i < length(node.inputs); ++i) {
      const int dim = values_[node.inputs[i]].dim;
      if (dim < 0) continue;
      if (factor && *factor != rule.inputs[i][dim].factor) return -1;
      factor = rule.inputs[i][dim].factor;
    }
    if (!factor) factor = factor_of_origin(node, rule);
    return is_splittable(rule, *factor) ? *factor : -1;
  }

  // The backward pass starts from a scalar, and meets the batch again where its origin had it.
  int factor_of_origin(const Node& node, const Rule& rule) const {
    if (node.origin == kNone || nodes_[node.origin].factor < 0) return -1;
    const Rule origin = rule_of(graph_, graph_.nodes[node.origin]);
    for (int slot = 0; slot < length(node.ties); ++slot) {
      if (node.ties[slot] == kNone) continue;
      const int dim = dim_of(origin.slot(node.ties[slot]), nodes_[node.origin].factor);
      if (dim >= 0) return rule.slot(slot)[dim].factor;
    }
    return -1;
  }

  void visit(NodeId n) {
    const Node node = graph_.nodes[n];
    const Rule rule = rule_of(graph_, node);
    const int factor = batch_factor(node, rule);
    bool learned = is_state(node);
    int mixed_by = kNone;
    for (const ValueId input : node.inputs) {
      const Known& known = values_[input];
      learned = learned || known.learned;
      if (mixed_by == kNone) mixed_by = known.mixed_by;
      if (mixed_by == kNone && factor < 0 && known.dim >= 0 && known.learned) mixed_by = node.layer;
    }
    if (mixed_by == kNone && node.region != kNone) mixed_by = values_[node.region].mixed_by;
    if (factor >= 0 && mixed_by != kNone && !graph_.updates.empty()) refuse(mixed_by, node);
    for (const ValueId result : node.outputs) {
      values_[result].learned = learned;
      values_[result].mixed_by = mixed_by;
    }
    if (factor >= 0) {
      split(n, rule, factor);
      return;
    }
    for (int i = 0; i < length(node.inputs); ++i) {
      const ValueId joined = whole(node.inputs[i]);
      graph_.nodes[n].inputs[i] = joined;
    }
    if (node.rows != kNone) {
      const ValueId joined = whole(node.rows);
      graph_.nodes[n].rows = joined;
    }
    graph_.nodes[n].origin = origin_for(node, 0);
    if (node.op->linearity == Linearity::jointly)
      add_like_update(n, values_[node.outputs[0]].parameter);
  }

  [[noreturn]] void refuse(int mixing_layer, const Node& reader) const {
    const Layer& layer = graph_.layers[mixing_layer];
    throw MicroBatchError(
        settings_.where,
        fmt::format(
            "micro_batches would change the result: layer '{}' ({}) combines the whole batch, "
            "and {} needs that for each sample. Only sums over the batch that enter the "
            "loss linearly can be split",
            layer.name, layer.op, reader.role == Role::forward ? "a later layer" : "the gradient"));
  }

  void split(NodeId n, const Rule& rule, int factor) {
    nodes_[n] = {factor, repeat(n, rule, factor)};
    const Node node = graph_.nodes[n];
    for (int j = 0; j < length(node.outputs); ++j) {
      Known& known = values_[node.outputs[j]];
      known.dim = dim_of(rule.outputs[j], factor);
      known.pieces = results_of(nodes_[n].nodes, j);
      known.whole = known.dim >= 0 ? kNone : accumulate(known, rule.combiner);
      if (known.dim < 0 && known.learned && known.mixed_by == kNone) known.mixed_by = node.layer;
    }
  }

  std::vector<ValueId> results_of(const std::vector<NodeId>& nodes, int output) const {
    std::vector<ValueId> results;
    results.reserve(nodes.size());
    for (const NodeId n : nodes) results.push_back(graph_.nodes[n].outputs[output]);
    return results;
  }

  NodeId origin_for(const Node& node, int micro) const {
    if (node.origin == kNone || nodes_[node.origin].nodes.empty()) return node.origin;
    return nodes_[node.origin].nodes[micro];
  }

  // The value of one micro-batch's rows along a dim.
  Value piece_of(ValueId value, int dim, int micro) const {
    Value piece{graph_.type(value)};
    if (dim < 0) return piece;
    const Index scale = piece.type.shape[dim] / batch_;
    const Range rows = even_part({0, batch_}, count_, micro);
    piece.whole_shape = piece.type.shape;
    piece.offset.assign(piece.whole_shape.size(), 0);
    piece.offset[dim] = rows.lo * scale;
    piece.type.shape[dim] = rows.size() * scale;
    return piece;
  }

  std::vector<NodeId> repeat(NodeId n, const Rule& rule, int factor) {
    const Node node = graph_.nodes[n];
    std::vector<std::vector<ValueId>> operands;
    operands.reserve(node.inputs.size());
    for (int i = 0; i < length(node.inputs); ++i) {
      operands.push_back(pieces(node.inputs[i], dim_of(rule.inputs[i], factor)));
    }
    // Without its rows a node does more work, and is still right.
    const bool has_rows =
        node.rows != kNone && node.row_factor == factor && node.rows < length(values_);
    const std::vector<ValueId> rows =
        has_rows ? pieces(node.rows, 0) : std::vector<ValueId>(count_, kNone);
    std::vector<NodeId> copies;
    for (int micro = 0; micro < count_; ++micro) {
      Node copy = node;
      copy.micro_batch = micro;
      copy.rows = rows[micro];
      copy.origin = origin_for(node, micro);
      copies.push_back(length(graph_.nodes));
      for (int i = 0; i < length(operands); ++i) copy.inputs[i] = operands[i][micro];
      for (int j = 0; j < length(node.outputs); ++j) {
        copy.outputs[j] = length(graph_.values);
        graph_.values.push_back(piece_of(node.outputs[j], dim_of(rule.outputs[j], factor), micro));
        graph_.values.back().producer = copies.back();
      }
      graph_.nodes.push_back(std::move(copy));
    }
    return copies;
  }

  // What each micro-batch reads of a value. One that is not split, such as a broadcast constant,
  // is computed piece by piece if it can be, so that it never takes the whole batch's memory.
  std::vector<ValueId> pieces(ValueId value, int dim) {
    if (dim < 0) return std::vector<ValueId>(count_, whole(value));
    if (values_[value].dim == dim) return values_[value].pieces;
    const std::pair key(value, dim);
    if (const auto found = made_.find(key); found != made_.end()) return found->second;
    const NodeId n = graph_.values[value].producer;
    const Node node = graph_.nodes[n];
    const Rule rule = rule_of(graph_, node);
    const int factor = rule.outputs[0][dim].factor;
    const bool repeatable =
        !is_source(node) && nodes_[n].factor < 0 && length(node.outputs) == 1 &&
        is_splittable(rule, factor) && (node.origin == kNone || node.origin < length(nodes_)) &&
        std::ranges::all_of(node.inputs, [&](ValueId v) { return v < length(values_); });
    if (repeatable) {
      nodes_[n].nodes = repeat(n, rule, factor);
      return made_[key] = results_of(nodes_[n].nodes, 0);
    }
    std::vector<ValueId> slices;
    for (int micro = 0; micro < count_; ++micro) {
      Value piece = piece_of(value, dim, micro);
      const Index start = piece.offset[dim];
      slices.push_back(
          emit("slice", {whole(value)},
               {{"dim", Index{dim}}, {"start", start}, {"stop", start + piece.type.shape[dim]}}, n,
               kNone));
      piece.producer = graph_.values[slices.back()].producer;
      graph_.values[slices.back()] = std::move(piece);
    }
    return made_[key] = slices;
  }

  ValueId whole(ValueId value) {
    if (value >= length(values_)) return value;
    Known& known = values_[value];
    if (known.whole == kNone) {
      known.whole = emit("concat", known.pieces, {{"dim", Index{known.dim}}},
                         graph_.values[value].producer, kNone);
    }
    return known.whole;
  }

  ValueId accumulate(const Known& known, Combiner combiner) {
    ValueId total = known.pieces[0];
    for (int micro = 1; micro < count_; ++micro) {
      const ValueId piece = known.pieces[micro];
      total = emit(combiner == Combiner::sum ? "add" : "maximum", {total, piece}, {},
                   graph_.values[piece].producer, micro);
      add_like_update(graph_.values[total].producer, known.parameter);
    }
    return total;
  }

  void add_like_update(NodeId n, NodeId parameter) {
    Node& node = graph_.nodes[n];
    if (parameter == kNone || graph_.nodes[parameter].mesh != node.mesh) return;
    node.role = Role::update;
    node.origin = parameter;
  }

  // Adds a node next to an existing one.
  ValueId emit(std::string_view op, const std::vector<ValueId>& inputs, Attrs attrs, NodeId beside,
               int micro) {
    std::vector<Val> operands;
    operands.reserve(inputs.size());
    for (const ValueId input : inputs) operands.push_back(builder_.val(input));
    builder_.context = {graph_.nodes[beside].role, graph_.nodes[beside].layer};
    const ValueId result = builder_.emit(op, operands, std::move(attrs)).id;
    Node& node = graph_.nodes.back();
    node.mesh = graph_.nodes[beside].mesh;
    node.stage = graph_.nodes[beside].stage;
    node.micro_batch = micro;
    return result;
  }

  Graph& graph_;
  Builder builder_;
  const ParallelSettings& settings_;
  Index batch_;
  int count_;
  std::vector<Known> values_;  // of the original graph, as are the nodes
  std::vector<Copies> nodes_;
  std::map<std::pair<ValueId, int>, std::vector<ValueId>> made_;
};

}  // namespace

void split_into_micro_batches(Graph& graph, Index batch, const ParallelSettings& settings,
                              const OpTable& ops) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> needed = count_to(length(graph.nodes));
  std::erase_if(needed, [&](NodeId n) { return !live[n] && !is_state(graph.nodes[n]); });
  reorder(graph, needed);
  Splitter(graph, batch, settings, ops).run();
}

}  // namespace weft
