#pragma once

#include <vector>

#include "weft/sharding/settings.hpp"

namespace weft {

// Each layer or block that a pattern matches keeps only the values that leave it. The backward pass
// computes the others again just before it needs them. Random numbers repeat since they are keyed
// by name, and buffers change once since only the first computation feeds their update.
void recompute(Graph& graph, const std::vector<Mention>& patterns);

}  // namespace weft
