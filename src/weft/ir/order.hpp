#pragma once

#include <vector>

#include "weft/ir/graph.hpp"

namespace weft {

// Keeps the nodes that are wanted and those that they depend on or follow, and puts them in the
// order given, each dependency just before its first use. A pass can therefore append nodes and
// repoint inputs freely, and restore the order afterwards. Values keep their numbers; those of
// dropped nodes lose their producer and their names.
void reorder(Graph& graph, const std::vector<NodeId>& wanted);

// For each node, whether the outputs or the updates need it.
std::vector<bool> live_nodes(const Graph& graph);

// 0, 1, ..., count - 1.
std::vector<int> count_to(int count);

}  // namespace weft
