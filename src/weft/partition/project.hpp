#pragma once

#include "weft/partition/plan.hpp"
#include "weft/partition/program.hpp"

namespace weft {

// One rank's part of a plan, in local shapes. A collective's sequence number is its step's index.
Program project(const Plan& plan, int rank);

// Only the instructions that move values. That is much less work, and enough to check that the
// ranks' communication fits together.
Program project_moves(const Plan& plan, int rank);

}  // namespace weft
