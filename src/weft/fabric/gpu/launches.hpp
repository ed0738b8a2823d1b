#pragma once

#include <cstdint>
#include <vector>

#include "weft/comm/schedule.hpp"

// Each collective as NCCL calls. Nothing here calls NCCL.
namespace weft::fabric {

// Offsets and counts are in elements, and mean what they mean to the NCCL function of that name.
struct NcclCall {
  enum class Kind : std::uint8_t {
    all_reduce,
    reduce_scatter,
    all_gather,
    reduce,
    broadcast,
    send,
    receive,
  };

  Kind kind = Kind::all_reduce;
  comm::Place from;  // in the input or the output
  Index to = 0;      // in the output
  Index count = 0;   // never 0
  int peer = 0;      // or root: a position in the group
};

// Calls that go into one NCCL group.
struct Launch {
  Group group;  // empty for the whole job, in an exchange
  std::vector<NcclCall> calls;
};

struct Launches {
  // What a rank sends to itself: a plain copy from the input to the output.
  struct Kept {
    Index from = 0;
    Index to = 0;
    Index count = 0;
  };

  Kept kept;
  // One after another. A launch may have no calls on this rank though it has some on others.
  std::vector<Launch> sequence;
};

// The part of `rank` in a collective. Given the node of every rank of the job, an all-reduce works
// within each node first.
Launches make_launches(const Collective& collective, int rank, const std::vector<int>& nodes = {});

}  // namespace weft::fabric
