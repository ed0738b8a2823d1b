#pragma once

#include <vector>

#include "weft/partition/program.hpp"

namespace weft {

// The tensors that are read after the last instruction: the outputs, and the new values of state.
inline std::vector<int> results_of(const Program& program) {
  std::vector<int> results;
  for (const Port& output : program.outputs) {
    if (output.tensor != kNone) results.push_back(output.tensor);
  }
  for (const auto& update : program.updates) results.push_back(update.second);
  return results;
}

}  // namespace weft
