#include "weft/partition/plan.hpp"

#include <map>

#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"
#include "weft/partition/step_writer.hpp"

namespace weft {
namespace {

bool has_halo(const Layout& layout, const Shape& shape) {
  for (std::size_t d = 0; d < shape.size(); ++d) {
    if (!layout.dims[d].refines(Split::whole(shape[d]))) return true;
  }
  return false;
}

class Distributor {
 public:
  Distributor(Plan& plan, const ParallelSettings& settings)
      : plan_(plan),
        graph_(plan.graph),
        writer_(plan, settings),
        live_(live_nodes(graph_)),
        readers_(consumers(graph_)),
        copies_(graph_.values.size()) {}

  void run(bool all_state) {
    std::multimap<ValueId, ValueId> states_of;
    for (const Update& update : graph_.updates) states_of.emplace(update.value, update.state);
    for (NodeId n = 0; n < length(graph_.nodes); ++n) {
      const Node& node = graph_.nodes[n];
      if (!(live_[n] || (all_state && is_state(node))) || is_generated(node)) continue;
      compute(n);
      for (const ValueId result : node.outputs) {
        send_ahead(result);
        const auto [first, last] = states_of.equal_range(result);
        for (auto entry = first; entry != last; ++entry) {
          const int state = copies_[entry->second].front().placed;
          const Layout stored = plan_.placed[state].layout;
          plan_.updates.emplace_back(state, obtain(result, stored, {n, Role::update}));
        }
      }
    }
    for (const NamedValue& output : graph_.outputs) {
      const Layout& made = plan_.sharding.values[output.value];
      plan_.outputs.push_back(
          obtain(output.value, made.reduced(), {kNone, graph_.producer(output.value).role}));
    }
    writer_.finish();
  }

 private:
  // The part of the step that a node belongs to.
  using Pass = std::pair<Role, int>;

  struct Copy {
    int placed;
    std::optional<Pass> only_in;
  };

  // Constants and the like are made afresh in whatever layout a reader wants.
  static bool is_generated(const Node& node) { return node.inputs.empty() && !is_source(node); }

  Pass pass_of(const Cause& cause) const {
    return {cause.role, cause.node == kNone ? kNone : graph_.nodes[cause.node].micro_batch};
  }

  // All ranks get a region's condition, since any of them may take part in one of its moves.
  int guard_of(NodeId n) {
    const Node& node = graph_.nodes[n];
    if (node.region == kNone) return kNone;
    if (const auto found = guards_.find(node.region); found != guards_.end()) return found->second;
    const int condition = obtain(node.region, Layout::whole(Topology::kWorld, {}), {n, node.role});
    writer_.write({.kind = Step::Kind::decide,
                   .node = n,
                   .role = node.role,
                   .inputs = {condition},
                   .guard = guard_of(graph_.values[node.region].producer)});
    return guards_[node.region] = condition;
  }

  void compute(NodeId n) {
    const Node& node = graph_.nodes[n];
    Step step{.node = n, .role = node.role, .guard = guard_of(n)};
    if (node.rows != kNone)
      step.rows = obtain(node.rows, plan_.sharding.rows.at(n), {n, node.role});
    for (int i = 0; i < length(node.inputs); ++i) {
      step.inputs.push_back(obtain(node.inputs[i], plan_.sharding.reads[n][i], {n, node.role}));
    }
    for (const ValueId result : node.outputs) {
      step.outputs.push_back(writer_.declare(result, plan_.sharding.values[result]));
      copies_[result].push_back({step.outputs.back()});
    }
    writer_.write(std::move(step));
  }

  // Gradients and values for other meshes leave at once, and travel while this mesh works on.
  void send_ahead(ValueId value) {
    const Node& producer = graph_.producer(value);
    const Layout& made = plan_.sharding.values[value];
    for (const NodeId n : readers_[value]) {
      const Node& reader = graph_.nodes[n];
      for (int i = 0; live_[n] && i < length(reader.inputs); ++i) {
        if (reader.inputs[i] != value) continue;
        const Layout& wanted = plan_.sharding.reads[n][i];
        const bool gradient = reader.role == Role::update && reader.origin != kNone &&
                              wanted.partial.empty() && !made.partial.empty();
        if (gradient) {
          obtain(value, wanted, {n, Role::backward, true});
        } else if (wanted.mesh != made.mesh || reader.op->name == "add_at") {
          obtain(value, wanted, {n, is_source(producer) ? reader.role : producer.role});
        }
      }
    }
  }

  // A value that is skipped is zero, and so are its copies, whoever asked for them.
  int obtain(ValueId value, const Layout& wanted, Cause cause) {
    cause.guard = guard_of(graph_.values[value].producer);
    std::vector<Copy>& copies = copies_[value];
    const Pass pass = pass_of(cause);
    std::erase_if(copies, [&](const Copy& copy) { return copy.only_in && *copy.only_in != pass; });
    for (const Copy& copy : copies) {
      if (plan_.placed[copy.placed].layout == wanted) return copy.placed;
    }
    const Node& producer = graph_.producer(value);
    int current = is_generated(producer) ? generate(value, wanted.reduced(), cause)
                                         : best_source(value, wanted);
    // Gathered parameters and halos would double the memory that their split saves, so they are
    // fetched again for the backward pass.
    const Layout from = plan_.placed[current].layout;
    const bool transient = is_generated(producer) || has_halo(wanted, graph_.type(value).shape) ||
                           (is_state(producer) && from.mesh == wanted.mesh);
    for (Move& move : plan_reshard(from, wanted, plan_.topology.meshes)) {
      const bool fleeting = transient && move.result.reduced() == wanted.reduced();
      current = writer_.move(current, std::move(move), cause);
      copies.push_back({current, fleeting ? std::optional(pass) : std::nullopt});
    }
    return current;
  }

  int generate(ValueId value, const Layout& layout, const Cause& cause) {
    const int placed = writer_.declare(value, layout);
    writer_.write({.node = graph_.values[value].producer, .role = cause.role, .outputs = {placed}});
    return placed;
  }

  // The copy that is the fewest communications away. In particular, nothing is reduced twice.
  int best_source(ValueId value, const Layout& wanted) const {
    int best = kNone;
    std::pair<std::ptrdiff_t, bool> least;
    for (const Copy& copy : copies_[value]) {
      const Layout& layout = plan_.placed[copy.placed].layout;
      if (has_halo(layout, graph_.type(value).shape)) continue;
      const std::pair cost(
          std::ranges::count_if(plan_reshard(layout, wanted, plan_.topology.meshes),
                                &Move::communicates),
          !layout.partial.empty());
      if (best != kNone && cost >= least) continue;
      best = copy.placed;
      least = cost;
    }
    return best;
  }

  Plan& plan_;
  const Graph& graph_;
  StepWriter writer_;
  std::vector<bool> live_;
  std::map<ValueId, int> guards_;  // by region
  std::vector<std::vector<NodeId>> readers_;
  std::vector<std::vector<Copy>> copies_;  // by value; the first is the one produced
};

}  // namespace

Plan distribute(Graph graph, Topology topology, Sharding sharding, const ParallelSettings& settings,
                bool all_state) {
  Plan plan{std::move(graph), std::move(topology), std::move(sharding)};
  plan.hierarchical = settings.traffic.hierarchical;
  plan.labels = labels(plan.graph);
  Distributor(plan, settings).run(all_state);
  return plan;
}

}  // namespace weft
