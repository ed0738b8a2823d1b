#include "weft/passes/recompute.hpp"

#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"
#include "weft/sharding/patterns.hpp"

namespace weft {

void recompute(Graph& graph, const std::vector<Mention>& patterns) {
  if (patterns.empty()) return;
  const std::vector<std::string> blocks = match_layers(graph, patterns);
  const auto block_of = [&](const Node& node) {
    return node.layer == kNone ? std::string_view() : std::string_view(blocks[node.layer]);
  };

  const int original_nodes = length(graph.nodes);
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  std::vector<ValueId> again = count_to(length(graph.values));
  const auto read_again = [&](Node& node) {
    for (ValueId& input : node.inputs) input = again[input];
  };
  for (NodeId n = 0; n < original_nodes; ++n) {
    if (graph.nodes[n].role == Role::backward) read_again(graph.nodes[n]);
    const Node node = graph.nodes[n];
    if (node.role != Role::forward || is_source(node) || block_of(node).empty()) continue;
    const auto stays_inside = [&](NodeId reader) {
      const Node& next = graph.nodes[reader];
      return next.role != Role::forward || block_of(next) == block_of(node);
    };
    if (!std::ranges::all_of(readers[node.outputs[0]], stays_inside)) continue;

    Node copy = node;
    copy.role = Role::backward;
    copy.origin = n;
    copy.recomputed = true;
    copy.ties = count_to(length(node.inputs) + length(node.outputs));
    read_again(copy);
    for (ValueId& result : copy.outputs) {
      const Type type = graph.type(result);
      result = again[result] = length(graph.values);
      graph.values.push_back({type, length(graph.nodes)});
    }
    graph.nodes.push_back(std::move(copy));
  }
  reorder(graph, count_to(original_nodes));
}

}  // namespace weft
