#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/sharding/layout.hpp"
#include "weft/sharding/topology.hpp"

namespace weft {

struct StateLayout {
  Layout used;    // what the model's layers see
  Layout stored;  // between steps; finer under ZeRO stage 3
};

using StateLayouts = std::map<std::string, StateLayout>;

// A layout for everything in a graph.
struct Sharding {
  std::vector<Layout> values;              // as they are produced
  std::vector<std::vector<Layout>> reads;  // by node and operand
  StateLayouts state;
  std::map<NodeId, Layout> rows;  // in which a node reads its Node::rows
};

// Spreads the pins of a placed graph to all its values. State that `fixed` names keeps that layout,
// so that all programs of a run share it.
Sharding complete(const Graph& graph, const ParallelSettings& settings, const Topology& topology,
                  const StateLayouts& fixed = {});

}  // namespace weft
