#pragma once

#include "weft/sharding/topology.hpp"

namespace weft {

// Gives every node a mesh and a pipeline stage. A stage is a run of layers on one mesh. The
// pipeline's cuts must have been chosen.
void place(Graph& graph, const ParallelSettings& settings, const Topology& topology);

// The number of stages that the pipeline has on its devices. Throws if its cuts disagree.
int stage_count(const PipelineSpec& pipeline, const Topology& topology);

// The layers at which later stages start, so that the dearest stage, with its transfers, is as
// cheap as possible.
std::vector<Mention> balanced_cuts(const Graph& forward, int stages, const std::string& where);

}  // namespace weft
