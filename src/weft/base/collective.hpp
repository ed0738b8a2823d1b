#pragma once

#include <cstdint>
#include <vector>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft {

// Distinct ranks of the job. Sums go by their places in the list, which is that of their mesh, so
// that groups which are replicas of each other get the same bits.
using Group = std::vector<int>;

// A run of elements in a buffer that goes to, or comes from, one rank of the job.
struct Segment {
  int peer = 0;
  Index offset = 0;
  Index count = 0;
};

// One rank's part in one communication from an input buffer to an output buffer.
struct Collective {
  enum class Kind : std::uint8_t {
    all_reduce,      // `count` elements; the output may be the input itself
    reduce_scatter,  // `sends` has each member's segment; the output gets this rank's, reduced
    all_gather,      // the input has `count` elements; `receives` has each member's segment
    all_to_all,      // `sends` and `receives` have a segment for each member
    exchange,        // `sends` and `receives` have at most one for any other rank; no group
  };

  Kind kind = Kind::all_reduce;
  DType dtype = DType::f32;
  Combiner combiner = Combiner::sum;
  Group group;
  Index count = 0;  // elements in the input buffer
  // In the order of the group. Segments may be empty, unordered in the buffer, and leave gaps.
  // Those of a reduce-scatter or an all-gather are the same on all members.
  std::vector<Segment> sends;
  std::vector<Segment> receives;
  // The place in the program's global order, the same on all ranks. Each rank starts its
  // collectives in this order; any number may be in flight.
  int sequence = 0;
  // A reduction of parameter gradients. It stays in flight while other collectives come and go,
  // and `Traffic` applies to it.
  bool gradient = false;
  // Under a hierarchy, all groups that compute this same sum, and so must use one order.
  std::vector<Group> twins;
};

// How collectives travel, above all those of gradients. None of it changes a result beyond
// summation order.
struct Traffic {
  bool hierarchical = false;    // all-reduce within each node, then across nodes
  int communicators = 1;        // for each group, used in turn
  int ranks_per_node = 0;       // declares the node boundaries; 0 asks MPI
  bool compute_stream = false;  // NCCL runs among the kernels, not beside them
};

}  // namespace weft
