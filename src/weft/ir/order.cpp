#include "weft/ir/order.hpp"

#include <numeric>

namespace weft {

void reorder(Graph& graph, const std::vector<NodeId>& wanted) {
  std::vector<NodeId> place(graph.nodes.size(), kNone);
  std::vector<Node> nodes;
  const auto first_missing = [&](const Node& node) {
    if (node.origin != kNone && place[node.origin] == kNone) return node.origin;
    for (const ValueId input : node.inputs) {
      const NodeId producer = graph.values[input].producer;
      if (place[producer] == kNone) return producer;
    }
    for (const ValueId condition : {node.region, node.rows}) {
      if (condition != kNone && place[graph.values[condition].producer] == kNone)
        return graph.values[condition].producer;
    }
    return kNone;
  };
  for (const NodeId root : wanted) {
    for (std::vector<NodeId> path{root}; place[root] == kNone;) {
      Node& node = graph.nodes[path.back()];
      if (const NodeId missing = first_missing(node); missing != kNone) {
        path.push_back(missing);
        continue;
      }
      if (node.origin != kNone) node.origin = place[node.origin];
      place[path.back()] = length(nodes);
      nodes.push_back(std::move(node));
      path.pop_back();
    }
  }
  graph.nodes = std::move(nodes);
  for (Value& value : graph.values) {
    if (value.producer != kNone) value.producer = place[value.producer];
  }
  std::erase_if(graph.names, [&](const NamedValue& entry) {
    return graph.values[entry.value].producer == kNone;
  });
}

std::vector<bool> live_nodes(const Graph& graph) {
  std::vector<bool> live(graph.nodes.size(), false);
  const auto need = [&](ValueId value) { live[graph.values[value].producer] = true; };
  for (const NamedValue& output : graph.outputs) need(output.value);
  for (const Update& update : graph.updates) {
    need(update.state);
    need(update.value);
  }
  for (NodeId n = length(graph.nodes) - 1; n >= 0; --n) {
    if (!live[n]) continue;
    const Node& node = graph.nodes[n];
    std::ranges::for_each(node.inputs, need);
    if (node.region != kNone) need(node.region);
    if (node.rows != kNone) need(node.rows);
  }
  return live;
}

std::vector<int> count_to(int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

}  // namespace weft
