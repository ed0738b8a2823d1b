// Splits spread through the forward graph in both directions until nothing changes. Backward and
// update nodes then follow the node that they stem from.

#include "weft/sharding/completion.hpp"

#include <optional>

#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"
#include "weft/sharding/assignment.hpp"
#include "weft/sharding/partials.hpp"
#include "weft/sharding/pins.hpp"

namespace weft {
namespace {

// Adds an axis to the dim where it leaves the smallest shards. An earlier dim wins a near tie, as
// its shards are longer runs of memory.
Layout spread_further(const Layout& layout, int axis, const Mesh& mesh) {
  if (axis < 0 || layout.splits(axis)) return layout;
  Layout best = layout;
  for (int d = 0; d < length(layout.dims); ++d) {
    Layout candidate = layout;
    candidate.dims[d] = layout.dims[d].nested(axis, mesh);
    if (candidate.largest_shard() * 100 < best.largest_shard() * 95) best = candidate;
  }
  return best;
}

class Completion {
 public:
  Completion(const Graph& graph, const ParallelSettings& settings, const Topology& topology,
             const StateLayouts& fixed)
      : graph_(graph),
        settings_(settings),
        meshes_(topology.meshes),
        fixed_(fixed),
        readers_(consumers(graph)),
        pinned_(graph.nodes.size(), false),
        forced_(graph.values.size(), false),
        sheltered_(graph.nodes.size(), false) {
    sharding_.values.resize(graph.values.size());
    sharding_.reads.resize(graph.nodes.size());
    for (NodeId n = 0; n < length(graph.nodes); ++n) start(n);
  }

  Sharding run() && {
    for (bool changed = true; changed;) {
      changed = false;
      for (NodeId n = 0; n < length(graph_.nodes); ++n) {
        if (is_open(n)) changed |= take_from_operands(n);
      }
      for (NodeId n = length(graph_.nodes) - 1; n >= 0; --n) {
        if (is_open(n)) changed |= take_from_readers(n);
      }
    }
    for (NodeId n = 0; n < length(graph_.nodes); ++n) {
      if (graph_.nodes[n].role != Role::forward && !pinned_[n]) follow_origin(n);
      settle_layouts(graph_, n, nodes_[n], readers_, sharding_);
      if (is_state(graph_.nodes[n])) store(n);
      if (graph_.nodes[n].rows != kNone)
        sharding_.rows[n] = nodes_[n].factor_layout(graph_.nodes[n].row_factor);
    }
    return std::move(sharding_);
  }

 private:
  bool is_open(NodeId n) const { return graph_.nodes[n].role == Role::forward && !pinned_[n]; }
  int data_axis(int mesh) const { return active_axis(meshes_[mesh], settings_.data.text); }

  void start(NodeId n) {
    const Node& node = graph_.nodes[n];
    Assignment& assignment = nodes_.emplace_back(graph_, node, meshes_);
    const Rule& rule = assignment.rule();
    if (rule.only_in_time >= 0) assignment.fix(rule.only_in_time, -1);
    if (rule.only_by_data >= 0) assignment.fix(rule.only_by_data, data_axis(node.mesh));

    const ValueId result = node.outputs[0];
    std::optional<Layout> layout;
    if (node.pin != kNone) {
      const Pin& pin = graph_.pins[node.pin];
      layout = pinned_layout(pin, graph_.type(result).shape, node.mesh, meshes_[node.mesh]);
      forced_[result] = pin.forced;
    } else if (length(node.inputs) == 1 && graph_.producer(node.inputs[0]).layer == node.layer) {
      forced_[result] = forced_[node.inputs[0]] && node.op->linearity == Linearity::moves;
    }
    // A sparse table never moves; its ids come to it.
    if (is_sparse(node)) forced_[result] = true;
    if (const StateLayout* known = known_state(node)) layout = known->used;
    if (!layout) return;
    assignment.adopt(length(node.inputs), *layout);
    pinned_[n] = true;
  }

  const StateLayout* known_state(const Node& node) const {
    const auto found = is_state(node) ? fixed_.find(node.attrs.text("name")) : fixed_.end();
    return found == fixed_.end() ? nullptr : &found->second;
  }

  // The layout that a value suggests to its readers. An axis that took refuge goes back.
  Layout offered(ValueId value) const {
    const NodeId n = graph_.values[value].producer;
    const Node& node = graph_.nodes[n];
    const int output =
        static_cast<int>(std::ranges::find(node.outputs, value) - node.outputs.begin());
    if (sheltered_[n] && graph_.type(value).shape == graph_.type(node.inputs[0]).shape) {
      return offered(node.inputs[0]);
    }
    return nodes_[n].layout(length(node.inputs) + output);
  }

  // Where operands compete for an axis, forced ones win, then the batch on the data axis, then
  // parameters, and then the largest operand, so that the least data moves.
  bool take_from_operands(NodeId n) {
    const std::vector<ValueId>& inputs = graph_.nodes[n].inputs;
    Assignment& assignment = nodes_[n];
    std::vector<Layout> layouts;
    layouts.reserve(inputs.size());
    for (const ValueId input : inputs) layouts.push_back(offered(input));
    const auto is_parameter = [&](int i) { return is_state(graph_.producer(inputs[i])); };
    std::vector<int> order = count_to(length(inputs));
    std::ranges::stable_sort(order, std::greater{}, [&](int i) {
      return std::pair(is_parameter(i), volume(graph_.type(inputs[i]).shape));
    });

    bool changed = false;
    for (const int i : order) changed |= forced_[inputs[i]] && assignment.adopt(i, layouts[i]);
    for (const int i : order) {
      if (forced_[inputs[i]]) assignment.close(i);
    }
    for (const int i : order) {
      const Layout& layout = layouts[i];
      if (is_parameter(i) || layout.dims.empty()) continue;
      if (contains(layout.dims[0].axes, data_axis(layout.mesh)))
        changed |= assignment.adopt(i, 0, layout);
    }
    for (const int i : order) changed |= assignment.adopt(i, layouts[i]);
    if (!inputs.empty() && assignment.shelter(0, layouts[0])) sheltered_[n] = changed = true;
    return changed;
  }

  // A result is made split only if all its readers want it so; any other would have to gather it.
  bool take_from_readers(NodeId n) {
    const Node& node = graph_.nodes[n];
    const ValueId result = node.outputs[0];
    std::vector<Layout> wanted;
    for (const NodeId reader : readers_[result]) {
      const Node& next = graph_.nodes[reader];
      if (next.role != Role::forward) continue;
      if (next.mesh != node.mesh) return false;
      for (int i = 0; i < length(next.inputs); ++i) {
        if (next.inputs[i] == result) wanted.push_back(nodes_[reader].layout(i));
      }
    }
    bool changed = false;
    for (int d = 0; !wanted.empty() && d < graph_.type(result).ndim(); ++d) {
      const auto agrees = [&](const Layout& other) {
        return other.dims[d].axes == wanted[0].dims[d].axes;
      };
      if (std::ranges::all_of(wanted, agrees))
        changed |= nodes_[n].adopt(length(node.inputs), d, wanted[0]);
    }
    return changed;
  }

  // The layout in which a parameter is updated and its optimiser state is kept.
  Layout update_layout(NodeId parameter) const {
    Layout used = nodes_[parameter].layout(0);
    if (settings_.zero.stage == 0 || is_sparse(graph_.nodes[parameter])) return used;
    const Mesh& mesh = meshes_[used.mesh];
    return spread_further(used, active_axis(mesh, settings_.zero.axis.text), mesh);
  }

  // Parts of a sum that are partial in the same way are added where they are, and reduced once.
  bool adds_like_partials(const Node& node) const {
    if (node.op->linearity != Linearity::jointly) return false;
    const Layout& first = sharding_.values[node.inputs[0]];
    return !first.partial.empty() && first.mesh == node.mesh &&
           std::ranges::all_of(node.inputs,
                               [&](ValueId v) { return sharding_.values[v] == first; });
  }

  void follow_origin(NodeId n) {
    const Node& node = graph_.nodes[n];
    std::vector<std::pair<int, Layout>> tied;
    if (node.role == Role::update && node.origin != kNone) {
      const Shape& shape = graph_.type(graph_.nodes[node.origin].outputs[0]).shape;
      const ValueId first = node.inputs.empty() ? node.outputs[0] : node.inputs[0];
      if (graph_.type(node.outputs[0]).shape == shape) {
        tied.emplace_back(length(node.inputs), update_layout(node.origin));
      } else if (graph_.type(first).shape == shape) {
        tied.emplace_back(0, update_layout(node.origin));
      }
    } else if (!adds_like_partials(node)) {
      for (int slot = 0; slot < length(node.ties); ++slot) {
        if (node.ties[slot] != kNone)
          tied.emplace_back(slot, nodes_[node.origin].layout(node.ties[slot]));
      }
    }
    for (const auto& [slot, layout] : tied) nodes_[n].adopt(slot, layout);
    for (const auto& entry : tied) nodes_[n].close(entry.first);
    take_from_operands(n);
  }

  void store(NodeId n) {
    const Node& node = graph_.nodes[n];
    Layout& layout = sharding_.values[node.outputs[0]];
    StateLayout state{layout, layout};
    if (const StateLayout* known = known_state(node)) {
      state = *known;
    } else if (settings_.zero.stage == 3 && node.attrs.text("kind") == "parameter") {
      state.stored = update_layout(n);
    }
    layout = state.stored;
    sharding_.state[node.attrs.text("name")] = state;
  }

  const Graph& graph_;
  const ParallelSettings& settings_;
  const std::vector<Mesh>& meshes_;
  const StateLayouts& fixed_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<Assignment> nodes_;
  std::vector<bool> pinned_;     // by node
  std::vector<bool> forced_;     // by value
  std::vector<bool> sheltered_;  // by node
  Sharding sharding_;
};

}  // namespace

Sharding complete(const Graph& graph, const ParallelSettings& settings, const Topology& topology,
                  const StateLayouts& fixed) {
  return Completion(graph, settings, topology, fixed).run();
}

}  // namespace weft
