#pragma once

#include <cstdint>
#include <vector>

#include "weft/sharding/settings.hpp"

namespace weft {

// One stage's work on one micro-batch.
struct Task {
  enum class Phase : std::uint8_t {
    forward,
    backward,
    weights,  // the part of the backward pass that no other stage waits for, under `zero_bubble`
  };

  int stage = 0;
  int micro_batch = 0;
  Phase phase = Phase::forward;
  int start = 0;  // in units of a forward task
};

// All tasks in the order in which they start, found by playing the schedule with equal stages.
// `devices` has the mesh of each stage.
std::vector<Task> play_schedule(PipelineSchedule schedule, const std::vector<int>& devices,
                                int micro_batches, bool training);

// Orders the nodes of a graph that has been split into micro-batches, and drops those not needed.
// Any order would be correct, since a node's operands are always moved ahead of it.
void schedule_pipeline(Graph& graph, PipelineSchedule schedule);

}  // namespace weft
