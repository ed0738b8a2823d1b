#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/base/collective.hpp"

// The algorithms of the collectives, as lists of point-to-point messages and local sums. Nothing
// here calls MPI, so one process can work out and check the schedules of any number of ranks.
namespace weft::comm {

// The most that a reduction receives at a time. It is summed, and sent on, while still in cache.
// Each message also costs a system call and a handshake, which would show at half this size.
constexpr Index kWindowBytes = Index{512} << 10U;
// The windows of one reduction that are on their way at once, each in a strand of its own.
constexpr int kStrands = 2;
// Keeps a message's count far inside an int.
constexpr Index kMessageBytes = Index{64} << 20U;

// Offsets and counts are in elements.
struct Place {
  // Each strand has its own scratch buffer of kWindowBytes.
  enum class Buffer : std::uint8_t { input, output, scratch };

  Buffer buffer = Buffer::input;
  Index offset = 0;
};

// Combines `left` and `right`, or copies `left`, to an offset in the output.
struct Assignment {
  Index offset = 0;
  Place left;
  std::optional<Place> right;
  Index count = 0;
};

// The messages travel together; when all are complete, the assignments follow in order.
struct Round {
  struct Message {
    int peer = 0;  // a position in the group; in an exchange, a rank of the job
    Place at;
    Index count = 0;  // never 0
  };

  std::vector<Message> sends;
  std::vector<Message> receives;
  std::vector<Assignment> assignments;
};

// Rounds that follow one another. Between two ranks, the n-th message sent in a strand is the n-th
// received in the strand of the same number, and different strands touch different elements.
using Strand = std::vector<Round>;

// Throws unless the collective is a well-formed part of this rank.
void check_contract(const Collective& collective, int rank);

int position_of(const Group& group, int member);
// Empty if the peer has none.
Segment segment_of(const std::vector<Segment>& segments, int peer);

// The positions in a group, for each of its nodes. `nodes` is indexed by rank.
std::vector<std::vector<int>> members_by_node(const Group& group, const std::vector<int>& nodes);

// Whether a collective combines values. Any other is one round, and needs no scratch buffer.
bool reduces(const Collective& collective);

// Whether a group has several nodes, and several members on one. `nodes` is indexed by rank.
bool has_hierarchy(const Group& group, const std::vector<int>& nodes);

// Whether the nodes divide all of these groups at the same places.
bool lie_alike(const std::vector<Group>& groups, const std::vector<int>& nodes);

// The part of `rank` in a collective. Given the node of every rank of the job, an all-reduce works
// within each node first. The order of summation depends on nothing but these arguments.
std::vector<Strand> make_schedule(const Collective& collective, int rank,
                                  const std::vector<int>& nodes = {});

}  // namespace weft::comm
