#include "weft/planner/outline.hpp"

#include <map>
#include <unordered_map>

#include "weft/base/names.hpp"
#include "weft/base/text.hpp"
#include "weft/ir/order.hpp"
#include "weft/planner/unit.hpp"
#include "weft/sharding/patterns.hpp"

namespace weft::planner {
namespace {

// "stage.2" for "stage.2.conv", and "stem" for "stem.conv".
std::string natural_region(const std::string& name) {
  for (std::size_t end = name.rfind('.'); end != std::string::npos && end > 0;) {
    const std::size_t dot = name.rfind('.', end - 1);
    if (dot != std::string::npos && is_digit(name[dot + 1])) return name.substr(0, end);
    end = dot;
  }
  return name.substr(0, name.find('.'));
}

void find_regions(Outline& outline, const Graph& graph, const std::vector<Mention>& recompute) {
  std::vector<std::string> names = match_layers(graph, recompute);
  for (std::size_t l = 0; recompute.empty() && l < names.size(); ++l)
    names[l] = natural_region(graph.layers[l].name);
  std::map<std::string, int> known;
  for (std::size_t l = 0; l < names.size(); ++l) {
    if (names[l].empty()) continue;
    const auto [entry, is_new] = known.emplace(names[l], length(outline.regions));
    if (is_new) outline.regions.push_back(names[l]);
    outline.layers[l].region = entry->second;
  }
}

// Equal for layers that can be one unit.
std::string signature_of(const Graph& graph, const std::string& name,
                         const std::vector<NodeId>& nodes) {
  std::string text = without_indices(name);
  std::unordered_map<ValueId, int> local;
  const auto add = [&](Index number) { text.append(std::to_string(number)).push_back(','); };
  for (const NodeId n : nodes) {
    const Node& node = graph.nodes[n];
    text += node.op->name;
    add(node.pin == kNone ? kNone : length(graph.pins[node.pin].dims));
    for (const auto& axes : node.pin == kNone ? DimAxes{} : graph.pins[node.pin].dims)
      text += join(axes, std::identity{}) + ";";
    for (const auto* side : {&node.inputs, &node.outputs}) {
      for (const ValueId v : *side) {
        const auto [entry, is_new] = local.emplace(v, length(local));
        add(entry->second);
        if (is_new) std::ranges::for_each(graph.type(v).shape, add);
      }
    }
  }
  return text;
}

class FlowFinder {
 public:
  FlowFinder(Outline& outline, const GraphFacts& facts)
      : outline_(outline), facts_(facts), graph_(facts.graph), place_(graph_.nodes.size(), kNone) {
    for (const std::vector<NodeId>& nodes : facts.nodes) {
      for (int i = 0; i < length(nodes); ++i) place_[nodes[i]] = i;
    }
  }

  void run() {
    // The parts of a gradient are keyed by the node whose result it belongs to.
    std::map<std::pair<bool, int>, Outline::Flow> flows;
    for (ValueId v = 0; v < length(graph_.values); ++v) {
      const NodeId from = graph_.values[v].producer;
      if (from == kNone || facts_.owner[from] == kNone) continue;
      Outline::Flow own = flow_of(v);
      if (own.passages.empty()) continue;
      const Node& reader = graph_.nodes[facts_.readers[v][0]];
      const bool is_part = length(facts_.readers[v]) == 1 && sums_gradients(reader);
      Outline::Flow& flow = flows[{is_part, is_part ? reader.origin : v}];
      own.passages.insert(own.passages.end(), flow.passages.begin(), flow.passages.end());
      flow = std::move(own);
    }
    std::map<std::vector<Outline::Passage>, int> known;
    for (auto& [key, flow] : flows) {
      const auto [entry, is_new] = known.emplace(flow.passages, length(outline_.flows));
      if (is_new) {
        outline_.flows.push_back(std::move(flow));
      } else {
        outline_.flows[entry->second].layers.push_back(flow.layers[0]);
      }
    }
  }

 private:
  static bool sums_gradients(const Node& node) {
    return node.role == Role::backward && node.op->linearity == Linearity::jointly &&
           node.origin != kNone;
  }

  Outline::Flow flow_of(ValueId v) {
    const NodeId from = graph_.values[v].producer;
    const Node& producer = graph_.nodes[from];
    const int owner = facts_.owner[from];
    Outline::Layer& layer = outline_.layers[owner];
    const auto output = std::ranges::find(producer.outputs, v) - producer.outputs.begin();
    const Outline::Operation& made = outline_.units[layer.unit].operations[place_[from]];
    const int tensor = made.slots[made.inputs + output].tensor;
    Outline::Flow flow{.forward = producer.role == Role::forward,
                       .of_parameter = is_state(producer),
                       .layers = {owner}};
    int last_reader = kNone;
    for (const NodeId n : made.is_generated ? std::vector<NodeId>{} : facts_.readers[v]) {
      const Node& reader = graph_.nodes[n];
      const int to = facts_.owner[n];
      if (to == kNone || to == owner) continue;
      if (reader.role == Role::forward) last_reader = std::max(last_reader, to);
      flow.of_parameter |= sums_gradients(reader) && is_state(graph_.nodes[reader.origin]);
      for (int slot = 0; slot < length(reader.inputs); ++slot) {
        const Outline::Passage passage{layer.unit, tensor, outline_.layers[to].unit, place_[n],
                                       slot};
        if (reader.inputs[slot] == v && !contains(flow.passages, passage))
          flow.passages.push_back(passage);
      }
    }
    if (last_reader != kNone && !is_source(producer))
      layer.results.push_back({tensor, last_reader});
    return flow;
  }

  Outline& outline_;
  const GraphFacts& facts_;
  const Graph& graph_;
  std::vector<int> place_;  // of each node among those of its layer
};

}  // namespace

Outline outline_of(const Graph& graph, const OpTable& ops, Index batch, bool bf16,
                   const std::vector<Mention>& recompute) {
  Outline outline{.model_layers = length(graph.layers), .batch = batch};
  for (const Layer& layer : graph.layers) outline.layers.push_back({layer.name});
  find_regions(outline, graph, recompute);

  GraphFacts facts{graph, ops, bf16, consumers(graph), live_nodes(graph)};
  facts.nodes.resize(graph.layers.size());
  facts.owner.assign(graph.nodes.size(), kNone);
  for (NodeId n = 0; n < length(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    outline.training = outline.training || node.role == Role::backward;
    if (!facts.live[n] || node.role == Role::update) continue;
    if (is_input(node)) {
      outline.layers.push_back({node.attrs.text("name")});
      facts.nodes.emplace_back();
    }
    facts.owner[n] = is_input(node) ? length(facts.nodes) - 1 : node.layer;
    if (facts.owner[n] != kNone) facts.nodes[facts.owner[n]].push_back(n);
  }
  for (const Outline::Layer& layer : outline.layers) facts.regions.push_back(layer.region);
  trace_values(facts);

  std::unordered_map<std::string, int> known;
  for (int l = 0; l < length(outline.layers); ++l) {
    Outline::Layer& layer = outline.layers[l];
    const auto [entry, is_new] =
        known.emplace(signature_of(graph, layer.name, facts.nodes[l]), length(outline.units));
    if (is_new) outline.units.push_back(unit_of(facts, l));
    layer.unit = entry->second;
    outline.units[layer.unit].members.push_back(l);
  }
  FlowFinder(outline, facts).run();
  return outline;
}

}  // namespace weft::planner
