#include "weft/fabric/gpu/launches.hpp"

#include <algorithm>

#include "weft/base/error.hpp"

namespace weft::fabric {
namespace {

using comm::Place;
using Buffer = Place::Buffer;
using Call = NcclCall::Kind;
using Kind = Collective::Kind;

// NCCL's own reduce-scatter and all-gather take only equal segments, side by side and in order.
bool is_regular(const std::vector<Segment>& segments) {
  for (int i = 0; i < length(segments); ++i) {
    const Segment& first = segments.front();
    if (segments[i].count != first.count || segments[i].offset != first.offset + i * first.count) {
      return false;
    }
  }
  return true;
}

// Both ends know a count, so both leave out an empty call.
void add(Launch& launch, const NcclCall& call) {
  if (call.count > 0) launch.calls.push_back(call);
}

// This rank's segment of the sum goes to offset `to`.
Launch reduce_scatter(const Group& group, const std::vector<Segment>& segments, Index to) {
  Launch launch{group};
  if (is_regular(segments)) {
    add(launch, {Call::reduce_scatter, {Buffer::input, segments[0].offset}, to, segments[0].count});
    return launch;
  }
  for (int i = 0; i < length(segments); ++i) {
    add(launch, {Call::reduce, {Buffer::input, segments[i].offset}, to, segments[i].count, i});
  }
  return launch;
}

Launch all_gather(const Group& group, const std::vector<Segment>& segments, Place from) {
  Launch launch{group};
  if (is_regular(segments)) {
    add(launch, {Call::all_gather, from, segments[0].offset, segments[0].count});
    return launch;
  }
  for (int i = 0; i < length(segments); ++i) {
    add(launch, {Call::broadcast, from, segments[i].offset, segments[i].count, i});
  }
  return launch;
}

// Each node reduce-scatters, the holders of a part all-reduce it across the nodes, and each node
// gathers the parts. There are as many parts as the smallest node has members.
std::vector<Launch> all_reduce_by_node(const Collective& collective, int rank,
                                       const std::vector<int>& nodes) {
  std::vector<Group> teams = comm::members_by_node(collective.group, nodes);
  for (Group& team : teams) {
    for (int& member : team) member = collective.group[member];
  }
  const Group& team = *std::ranges::find_if(teams, [&](auto& t) { return contains(t, rank); });
  const int seat = comm::position_of(team, rank);
  const int parts = length(*std::ranges::min_element(teams, {}, &Group::size));
  std::vector<Segment> segments(team.size());
  for (int i = 0; i < parts; ++i) {
    const Range part = even_part({0, collective.count}, parts, i);
    segments[i] = {team[i], part.lo, part.size()};
  }
  const Segment& mine = segments[seat];
  const Place own{Buffer::output, mine.offset};

  std::vector<Launch> sequence;
  if (team.size() > 1) sequence.push_back(reduce_scatter(team, segments, mine.offset));
  if (seat < parts) {
    Launch& across = sequence.emplace_back();
    for (const Group& other : teams) across.group.push_back(other[seat]);
    add(across, {Call::all_reduce, team.size() > 1 ? own : Place{Buffer::input, mine.offset},
                 mine.offset, mine.count});
  }
  if (team.size() > 1) sequence.push_back(all_gather(team, segments, own));
  return sequence;
}

Launches send_and_receive(const Collective& collective, int rank) {
  const bool grouped = collective.kind == Kind::all_to_all;
  const Segment out = comm::segment_of(collective.sends, rank);
  const Segment in = comm::segment_of(collective.receives, rank);
  require(out.count == in.count, "a rank receives from itself what it sends to itself");
  Launch launch{grouped ? collective.group : Group{}};
  const auto peer = [&](const Segment& s) {
    return grouped ? comm::position_of(collective.group, s.peer) : s.peer;
  };
  for (const Segment& s : collective.sends) {
    if (s.peer != rank) add(launch, {Call::send, {Buffer::input, s.offset}, 0, s.count, peer(s)});
  }
  for (const Segment& s : collective.receives) {
    if (s.peer != rank) add(launch, {Call::receive, {}, s.offset, s.count, peer(s)});
  }
  Launches launches{{out.offset, in.offset, out.count}};
  // Even a member with nothing to send has to help make the group's communicator.
  if (grouped ? launch.group.size() > 1 : !launch.calls.empty()) launches.sequence = {launch};
  return launches;
}

}  // namespace

Launches make_launches(const Collective& collective, int rank, const std::vector<int>& nodes) {
  comm::check_contract(collective, rank);
  require(!comm::reduces(collective) || collective.dtype != DType::bf16,
          "no reduction is in bf16, which would be rounded again at every hop");
  const Group& group = collective.group;
  const bool alone = group.size() == 1;
  if (collective.kind == Kind::all_reduce) {
    if (alone) return {{0, 0, collective.count}};
    if (!nodes.empty()) return {{}, all_reduce_by_node(collective, rank, nodes)};
    Launch launch{group};
    add(launch, {Call::all_reduce, {}, 0, collective.count});
    return {{}, {launch}};
  }
  if (collective.kind == Kind::reduce_scatter) {
    if (alone) return {{collective.sends[0].offset, 0, collective.sends[0].count}};
    return {{}, {reduce_scatter(group, collective.sends, 0)}};
  }
  if (collective.kind == Kind::all_gather) {
    require(comm::segment_of(collective.receives, rank).count == collective.count,
            "a rank gathers its own input whole");
    if (alone) return {{0, collective.receives[0].offset, collective.count}};
    return {{}, {all_gather(group, collective.receives, {})}};
  }
  return send_and_receive(collective, rank);
}

}  // namespace weft::fabric
