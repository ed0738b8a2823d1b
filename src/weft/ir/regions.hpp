#pragma once

#include "weft/ir/graph.hpp"

// Control flow is a tree of regions. A `condition` node opens one, and its result names it. The
// nodes of a region with a condition of no dims run only if that is 1. With a condition of shape
// [batch], they run only for the samples that have 1. A child's condition implies its parent's.
//
// From outside, a value of a region is zero wherever the region did not run. The forward pass reads
// it only through a `where` on the condition. For a gradient zero is the true value, so the
// backward nodes of a region are simply more nodes in it. A branch is one region, and a loop a
// chain of nested ones, one for each round up to its maximum.

namespace weft {

// The innermost region that holds both, or kNone. A parent has a lower number than its children.
inline ValueId common_region(const Graph& graph, ValueId a, ValueId b) {
  while (a != b) {
    ValueId& inner = a > b ? a : b;
    inner = graph.producer(inner).region;
  }
  return a;
}

inline bool is_within(const Graph& graph, ValueId inner, ValueId outer) {
  return outer == kNone || common_region(graph, inner, outer) == outer;
}

}  // namespace weft
