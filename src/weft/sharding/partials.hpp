#pragma once

#include "weft/sharding/assignment.hpp"
#include "weft/sharding/completion.hpp"

namespace weft {

// Fills in the layouts in which a node reads and writes, given those of all earlier values. A
// partial operand passes through the node unreduced where that is exact and reduces no more data.
void settle_layouts(const Graph& graph, NodeId n, const Assignment& assignment,
                    const std::vector<std::vector<NodeId>>& readers, Sharding& sharding);

}  // namespace weft
