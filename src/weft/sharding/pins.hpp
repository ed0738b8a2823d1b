#pragma once

#include <optional>

#include "weft/sharding/layout.hpp"
#include "weft/sharding/settings.hpp"

namespace weft {

class OpTable;

// Writes `data`, `shard` and `operands` into a forward graph: a source gets its pin itself, and any
// other value a `reshard` node, so that the backward pass mirrors it.
void insert_pins(Graph& graph, const ParallelSettings& settings, const OpTable& ops);

bool has_axes(const Mesh& mesh, const Pin& pin);

// The layout that a pin means for a value of `shape`; none for an optional pin that does not apply.
std::optional<Layout> pinned_layout(const Pin& pin, const Shape& shape, int mesh_index,
                                    const Mesh& mesh);

}  // namespace weft
