#pragma once

#include <vector>

#include "weft/ir/builder.hpp"

namespace weft {

// Appends the backward pass of the scalar `loss`, as ordinary nodes, and returns its gradient,
// times `scale`, by each of `sources`. That is null for a source on which the loss does not depend.
std::vector<Val> gradients(Val loss, const std::vector<Val>& sources, double scale = 1);

// The same for the sum of `result` times `weights`, which have one shape. The nodes are forward
// ones of the builder's layer, and can be differentiated in their turn.
std::vector<Val> forward_gradients(Val result, Val weights, const std::vector<Val>& sources);

}  // namespace weft
