#pragma once

#include <map>

#include "weft/ir/op.hpp"
#include "weft/sweep/tensor.hpp"

namespace weft::sweep {

// Runs a kernel. Outputs and workspace start as NaN, and a write past the end of a buffer throws.
// `shared` maps outputs to the inputs whose memory they take.
Tensors run_call(const Call& call, const Tensors& inputs, const std::map<int, int>& shared = {});

// Runs a node's op on shards.
Tensors run_node(const Node& node, const Tensors& inputs, const std::vector<TensorSpec>& outputs);

// The operands of a node, and what it makes of them as a whole.
Tensors operands_of(const Node& node, const Tensors& values);
Tensors run_whole(const Graph& graph, const Node& node, const Tensors& inputs);

// The values of a graph up to `last`, given those of its `input` nodes in their order.
Tensors evaluate(const Graph& graph, const Tensors& fed, ValueId last = kNone);

// Runs a node once for each combination of a range of each factor, and joins the results.
Tensors run_split(const Graph& graph, const Node& node, const Tensors& inputs,
                  const std::vector<std::vector<Range>>& ranges);

}  // namespace weft::sweep
