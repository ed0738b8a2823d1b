#pragma once

#include "weft/ir/builder.hpp"

// Regions that run for some of the samples; see ir/regions.hpp.

namespace weft::nn {

// Throws InputError if a layer in such a region combines samples.
void check_regions(const Graph& graph);

// The last step on a graph with regions. Afterwards a node's `region` is one that runs as a whole
// or not at all, and its `rows` say which samples it needs to compute. The graph is then right
// whatever those nodes leave in the other rows: masks keep that from every sum over the batch, and
// from every node outside.
void lower_regions(Builder& builder);

}  // namespace weft::nn
