#pragma once

#include <vector>

#include "weft/partition/program.hpp"

namespace weft {

// Where each tensor of a program lives. State has memory of its own, which all programs share;
// everything else has a place in one arena for as long as it is needed.
struct MemoryPlan {
  struct Place {
    int state = kNone;  // the index in Program::state of the state whose memory it is in
    Index offset = 0;   // otherwise, in the arena
  };

  // A stretch of the arena whose contents are dead after an instruction.
  struct Release {
    int after = 0;
    Index offset = 0;
    Index bytes = 0;
  };

  std::vector<Place> places;  // by tensor
  std::vector<Release> releases;
  std::vector<std::pair<int, int>> late_updates;  // of Program::updates, those that need a copy
  Index arena_bytes = 0;
  Index state_bytes = 0;

  Index peak_bytes() const { return arena_bytes + state_bytes; }
};

constexpr Index kAlignment = 64;
constexpr Index aligned(Index bytes) { return ceil_div(bytes, kAlignment) * kAlignment; }

// With `in_place`, a result takes the memory of an operand that dies with it where that is safe,
// and new state is written straight over the old.
MemoryPlan plan_memory(const Program& program, bool in_place);

}  // namespace weft
