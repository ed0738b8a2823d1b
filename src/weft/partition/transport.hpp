#pragma once

#include <vector>

#include "weft/partition/program.hpp"
#include "weft/partition/reshard.hpp"

namespace weft {

// The instructions of one collective on one rank. Pieces travel straight from and to their tensors
// where they are contiguous there, and are otherwise packed.
struct Transport {
  std::vector<Instruction> before;  // up to the start
  std::vector<Instruction> after;   // from the wait on
};

// All-reduces each source into its result, as one message. `base` has the dtype, combiner and
// sequence number.
Transport reduce_tensors(Program& program, Collective base, const Group& group,
                         const std::vector<int>& sources, const std::vector<int>& results);

// Reduce-scatters or all-gathers each source into its result, as one collective.
Transport move_bucket(Program& program, Collective base, Move::Kind kind,
                      const std::vector<Pieces>& pieces, const std::vector<int>& sources,
                      const std::vector<int>& results);

// Any other move that communicates. The source or the result is kNone on a rank outside its mesh.
Transport move_pieces(Program& program, Collective base, Move::Kind kind, const Pieces& pieces,
                      int source, int result);

}  // namespace weft
