#pragma once

#include "weft/ir/graph.hpp"
#include "weft/sharding/topology.hpp"

namespace weft {

class OpTable;

inline constexpr const char* kServerAxis = "server";

// The part of a parameter or a buffer, and of its optimiser's state, that a server holds; none has
// replicas. The first server has a tensor without dims, and the others get nothing for it.
std::optional<Box> server_box(const Shape& shape, bool sparse, int servers, int server);

// Moves all state of a placed graph to the servers, with the updates of parameters and the look-ups
// in sparse tables.
void move_to_servers(Graph& graph, const ParallelSettings& settings, const Topology& topology,
                     const OpTable& ops);

}  // namespace weft
