#include "weft/comm/schedule.hpp"

#include <algorithm>
#include <bit>
#include <map>

#include "weft/base/error.hpp"

namespace weft::comm {
namespace {

using Buffer = Place::Buffer;
using Kind = Collective::Kind;
using Message = Round::Message;
// Positions in a group.
using Members = std::vector<int>;

// Below this size a message costs mostly latency, so fewer rounds beat fewer bytes.
constexpr Index kSmallBytes = Index{8} << 10U;
constexpr Place kScratch{Buffer::scratch, 0};

Index elements_in(Index bytes, DType dtype) { return bytes / static_cast<Index>(size_of(dtype)); }

int smallest_factor(int n) {
  for (int factor = 2; factor * factor <= n; ++factor) {
    if (n % factor == 0) return factor;
  }
  return n;
}

// Both ends of a message know its count, so both leave out an empty one.
void add_message(std::vector<Message>& messages, int peer, Place at, Index count) {
  if (count > 0) messages.push_back({peer, at, count});
}

// The strand that takes a window; they take turns.
Strand& strand_of(std::vector<Strand>& strands, Index window) {
  if (window < kStrands) strands.emplace_back();
  return strands[window % kStrands];
}

// Appends one member's rounds of an all-reduce of one window. `source` is the buffer that holds the
// member's own term: the input until a first sum has been written to the output.
class AllReduce {
 public:
  AllReduce(Strand& strand, int me, DType dtype) : strand_(strand), me_(me), dtype_(dtype) {}

  // The first level of `over` for this many members, which sets the size of a window.
  static int ring_size(int members) { return smallest_factor(members); }

  // One level for each prime factor of the member count: recursive halving for a power of two, and
  // a ring for a prime.
  void over(const Members& members, Range range, Buffer source) {
    const int ring = ring_size(length(members));
    const Index small = elements_in(std::min(kWindowBytes, ring * kSmallBytes), dtype_);
    if (members.size() == 1 || range.size() <= small) {
      by_doubling(members, range, source);
      return;
    }
    std::vector<Members> teams(members.size() / ring);
    for (int i = 0; i < length(members); ++i) teams[i / ring].push_back(members[i]);
    in_teams(teams, range, source);
  }

  // Each team reduce-scatters the range, the holders of each part all-reduce it across the teams,
  // and each team gathers the parts. There are as many parts as the smallest team has members.
  void in_teams(const std::vector<Members>& teams, Range range, Buffer source) {
    const Members& team = *std::ranges::find_if(teams, [&](auto& t) { return contains(t, me_); });
    const int size = length(team);
    const int seat = position_of(team, me_);
    const int parts = smallest_team(teams);
    const int next = team[(seat + 1) % size];
    const int previous = team[(seat + size - 1) % size];
    const auto part_behind = [&](int steps) {
      const int owner = (seat + size - steps) % size;
      return owner < parts ? even_part(range, parts, owner) : Range{};
    };

    for (int step = 1; step < size; ++step) {
      const Range out = part_behind(step);
      const Range in = part_behind(step + 1);
      Round& round = strand_.emplace_back();
      add_message(round.sends, next, {step == 1 ? source : Buffer::output, out.lo}, out.size());
      add_message(round.receives, previous, kScratch, in.size());
      round.assignments.push_back({in.lo, {source, in.lo}, kScratch, in.size()});
    }
    if (seat < parts) {
      Members holders(teams.size());
      std::ranges::transform(teams, holders.begin(), [&](auto& t) { return t[seat]; });
      over(holders, part_behind(0), size == 1 ? source : Buffer::output);
    }
    for (int step = 1; step < size; ++step) {
      const Range out = part_behind(step - 1);
      const Range in = part_behind(step);
      Round& round = strand_.emplace_back();
      add_message(round.sends, next, {Buffer::output, out.lo}, out.size());
      add_message(round.receives, previous, {Buffer::output, in.lo}, in.size());
    }
  }

  static int smallest_team(const std::vector<Members>& teams) {
    return length(*std::ranges::min_element(teams, {}, &Members::size));
  }

 private:
  // Recursive doubling among a power of two of the members; each of the rest hands its term to one
  // of them. Partners both compute their sum, with the operands in one order to get the same bits.
  void by_doubling(const Members& members, Range range, Buffer source) {
    const Index count = range.size();
    const int seat = position_of(members, me_);
    const auto core = static_cast<int>(std::bit_floor(members.size()));
    const Place result{Buffer::output, range.lo};
    Place mine{source, range.lo};
    if (seat >= core) {
      add_message(strand_.emplace_back().sends, members[seat - core], mine, count);
      add_message(strand_.emplace_back().receives, members[seat - core], result, count);
      return;
    }
    const auto take_from = [&](int partner) -> Round& {
      Round& round = strand_.emplace_back();
      add_message(round.receives, members[partner], kScratch, count);
      round.assignments.push_back(seat < partner ? Assignment{range.lo, mine, kScratch, count}
                                                 : Assignment{range.lo, kScratch, mine, count});
      return round;
    };
    const bool has_guest = seat + core < length(members);
    if (has_guest) {
      take_from(seat + core);
      mine = result;
    }
    for (int distance = 1; distance < core; distance *= 2) {
      add_message(take_from(seat ^ distance).sends, members[seat ^ distance], mine, count);
      mine = result;
    }
    if (has_guest) add_message(strand_.emplace_back().sends, members[seat + core], result, count);
    if (mine.buffer == Buffer::input) {
      strand_.emplace_back().assignments.push_back({range.lo, mine, std::nullopt, count});
    }
  }

  Strand& strand_;
  int me_;
  DType dtype_;
};

std::vector<Strand> all_reduce(const Collective& collective, int me,
                               const std::vector<int>& nodes) {
  Members everyone(collective.group.size());
  for (int i = 0; i < length(everyone); ++i) everyone[i] = i;
  const bool by_node = !nodes.empty() && has_hierarchy(collective.group, nodes);
  const auto teams = by_node ? members_by_node(collective.group, nodes) : std::vector<Members>{};
  const int parts =
      by_node ? AllReduce::smallest_team(teams) : AllReduce::ring_size(length(everyone));
  const Index windows =
      ceil_div(collective.count, parts * elements_in(kWindowBytes, collective.dtype));

  std::vector<Strand> strands;
  for (Index window = 0; window < windows; ++window) {
    AllReduce rounds(strand_of(strands, window), me, collective.dtype);
    const Range range = even_part({0, collective.count}, windows, window);
    if (by_node) {
      rounds.in_teams(teams, range, Buffer::input);
    } else {
      rounds.over(everyone, range, Buffer::input);
    }
  }
  return strands;
}

// Terms go straight from the input to their owner, since the output has no room for the partial
// sums that a ring would pass on. A round takes as many peers as fit the scratch buffer.
std::vector<Strand> reduce_scatter(const Collective& collective, int me) {
  const std::vector<Segment>& segments = collective.sends;
  const int size = length(segments);
  const Index capacity = elements_in(kWindowBytes, collective.dtype);
  const Index longest = std::ranges::max_element(segments, {}, &Segment::count)->count;

  std::vector<Strand> strands;
  for (Index lo = 0; lo < longest; lo += capacity) {
    Strand& strand = strand_of(strands, lo / capacity);
    const Index slot = std::min(capacity, longest - lo);
    const auto count_of = [&](int i) { return std::clamp<Index>(segments[i].count - lo, 0, slot); };
    Place sum{Buffer::input, segments[me].offset + lo};
    if (size == 1) strand.emplace_back().assignments.push_back({lo, sum, std::nullopt, slot});
    for (int step = 1; step < size; ++step) {
      const Place term{Buffer::scratch, (step - 1) % (capacity / slot) * slot};
      Round& round = term.offset == 0 ? strand.emplace_back() : strand.back();
      const int to = (me + step) % size;
      add_message(round.sends, to, {Buffer::input, segments[to].offset + lo}, count_of(to));
      add_message(round.receives, (me + size - step) % size, term, count_of(me));
      if (count_of(me) > 0) round.assignments.push_back({lo, sum, term, count_of(me)});
      sum = {Buffer::output, lo};
    }
  }
  return strands;
}

// One round that moves each segment straight to its place. A segment's `peer` is as in Message.
std::vector<Strand> direct(std::vector<Segment> sends, std::vector<Segment> receives, int me,
                           DType dtype) {
  Round round;
  const Segment out = segment_of(sends, me);
  const Segment in = segment_of(receives, me);
  require(out.count == in.count, "a rank receives from itself what it sends to itself");
  if (in.count > 0)
    round.assignments.push_back({in.offset, {Buffer::input, out.offset}, std::nullopt, in.count});
  const Index limit = elements_in(kMessageBytes, dtype);
  const auto cut = [&](std::vector<Segment>& segments, Buffer buffer, std::vector<Message>& to) {
    // Starting after itself, each rank turns to a different peer first.
    std::ranges::sort(segments, {}, [&](auto& s) { return std::pair(s.peer < me, s.peer); });
    for (const Segment& segment : segments) {
      for (Index lo = 0; segment.peer != me && lo < segment.count; lo += limit) {
        add_message(to, segment.peer, {buffer, segment.offset + lo},
                    std::min(limit, segment.count - lo));
      }
    }
  };
  cut(sends, Buffer::input, round.sends);
  cut(receives, Buffer::output, round.receives);
  return {{round}};
}

std::vector<Segment> by_position(std::vector<Segment> segments) {
  for (int i = 0; i < length(segments); ++i) segments[i].peer = i;
  return segments;
}

}  // namespace

void check_contract(const Collective& collective, int rank) {
  const Kind kind = collective.kind;
  const Group& group = collective.group;
  const auto follows_group = [&](const std::vector<Segment>& segments) {
    return std::ranges::equal(segments, group, {}, &Segment::peer);
  };
  if (kind != Kind::exchange) {
    require(std::ranges::count(group, rank) == 1, "a rank is in its collectives' groups once");
  }
  if (kind == Kind::reduce_scatter || kind == Kind::all_to_all) {
    require(follows_group(collective.sends), "a collective sends a segment to each member");
  }
  if (kind == Kind::all_gather || kind == Kind::all_to_all) {
    require(follows_group(collective.receives), "a collective gets a segment from each member");
  }
}

int position_of(const Group& group, int member) {
  return static_cast<int>(std::ranges::find(group, member) - group.begin());
}

Segment segment_of(const std::vector<Segment>& segments, int peer) {
  const auto found = std::ranges::find(segments, peer, &Segment::peer);
  return found == segments.end() ? Segment{} : *found;
}

std::vector<Members> members_by_node(const Group& group, const std::vector<int>& nodes) {
  std::map<int, int> numbers;
  std::vector<Members> teams;
  for (int i = 0; i < length(group); ++i) {
    const auto [entry, is_new] = numbers.try_emplace(nodes[group[i]], length(teams));
    if (is_new) teams.emplace_back();
    teams[entry->second].push_back(i);
  }
  return teams;
}

bool reduces(const Collective& collective) {
  return collective.kind == Kind::all_reduce || collective.kind == Kind::reduce_scatter;
}

bool has_hierarchy(const Group& group, const std::vector<int>& nodes) {
  const std::size_t spanned = members_by_node(group, nodes).size();
  return spanned > 1 && spanned < group.size();
}

bool lie_alike(const std::vector<Group>& groups, const std::vector<int>& nodes) {
  return std::ranges::all_of(groups, [&](const Group& group) {
    return members_by_node(group, nodes) == members_by_node(groups.front(), nodes);
  });
}

std::vector<Strand> make_schedule(const Collective& collective, int rank,
                                  const std::vector<int>& nodes) {
  check_contract(collective, rank);
  const int me = position_of(collective.group, rank);
  switch (collective.kind) {
    case Kind::all_reduce:
      return all_reduce(collective, me, nodes);
    case Kind::reduce_scatter:
      return reduce_scatter(collective, me);
    case Kind::all_gather:
      return direct(
          by_position(std::vector(collective.group.size(), Segment{0, 0, collective.count})),
          by_position(collective.receives), me, collective.dtype);
    case Kind::all_to_all:
      return direct(by_position(collective.sends), by_position(collective.receives), me,
                    collective.dtype);
    case Kind::exchange:
      break;
  }
  return direct(collective.sends, collective.receives, rank, collective.dtype);
}

}  // namespace weft::comm
