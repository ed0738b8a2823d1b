#include "weft/comm/network.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <chrono>
#include <cmath>
#include <cstring>
#include <numeric>
#include <random>
#include <thread>

#include "comm/subject.hpp"
#include "weft/base/names.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/schedule.hpp"
#include "weft/comm/world.hpp"

namespace weft::comm {
namespace {

using Kind = Collective::Kind;
using Bytes = std::vector<char>;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr Index kWindow = kWindowBytes / sizeof(float);
constexpr double kUntouched = -128;

// Small integers, so that every dtype holds them and every order of summation is exact.
double term(int rank, Index index, int salt) {
  return static_cast<double>((index * (2 * rank + 3) + index / 97 + salt + rank) % 101 - 50);
}

template <class Function>
Bytes tabulate(DType dtype, Index count, Function value) {
  Bytes bytes(count * size_of(dtype));
  for (Index i = 0; i < count; ++i) store_element(dtype, bytes.data(), i, value(i));
  return bytes;
}

// A collective as all of its members see it, with uneven and empty segments that lie in reverse
// order with gaps between them.
struct Case {
  Kind kind = Kind::all_reduce;
  Group group;
  Index size = 0;  // of an all-reduce, or of the longest segment
  DType dtype = DType::f32;
  Combiner combiner = Combiner::sum;
  bool gradient = false;
  bool in_place = false;
  int salt = 0;
  bool regular = false;  // the segments are equal, in order and without gaps instead

  Index count(int from, int to) const {
    if (kind == Kind::exchange && from == to) return 0;
    if (regular) return size;
    const int key =
        (kind == Kind::reduce_scatter ? 0 : from) + (kind == Kind::all_gather ? 0 : 3 * to);
    return size * ((key + salt + 3) % 4) / 3;
  }

  std::vector<Segment> segments(int rank, bool sending) const {
    std::vector<Segment> result(group.size());
    Index offset = 1;
    for (int i = length(group) - 1; i >= 0; --i) {
      result[i] = {group[i], offset, sending ? count(rank, group[i]) : count(group[i], rank)};
      if (regular) result[i].offset = 1 + i * size;
      offset += result[i].count + 2;
    }
    return result;
  }

  static Index extent(const std::vector<Segment>& all) {
    const Segment& last = all.front().offset > all.back().offset ? all.front() : all.back();
    return last.offset + last.count + 1;
  }

  Collective part_of(int rank) const {
    Collective part{kind, dtype, combiner, group, size};
    part.gradient = gradient;
    if (kind == Kind::all_reduce) return part;
    if (kind != Kind::all_gather) part.sends = segments(rank, true);
    if (kind != Kind::reduce_scatter) part.receives = segments(rank, false);
    part.count = kind == Kind::all_gather ? count(rank, rank) : extent(part.sends);
    if (kind == Kind::exchange) {
      part.group.clear();
      std::erase_if(part.sends, [](const Segment& s) { return s.count == 0; });
      std::erase_if(part.receives, [](const Segment& s) { return s.count == 0; });
    }
    return part;
  }

  // Where the data for `to` starts in the input of `from`.
  Index origin(int from, int to) const {
    if (kind == Kind::all_reduce || kind == Kind::all_gather) return 0;
    return segments(from, true)[std::ranges::find(group, to) - group.begin()].offset;
  }

  Bytes expected(int rank) const {
    if (kind == Kind::all_reduce || kind == Kind::reduce_scatter) {
      const Index first = origin(rank, rank);
      return tabulate(dtype, kind == Kind::all_reduce ? size : count(rank, rank), [&](Index i) {
        double result = combiner == Combiner::sum ? 0 : kUntouched;
        for (const int member : group) {
          const double value = term(member, first + i, salt);
          result = combiner == Combiner::sum ? result + value : std::max(result, value);
        }
        return result;
      });
    }
    const std::vector<Segment> arrivals = segments(rank, false);
    Bytes bytes = tabulate(dtype, extent(arrivals), [](Index) { return kUntouched; });
    for (const Segment& arrival : arrivals) {
      const Index first = origin(arrival.peer, rank);
      for (Index i = 0; i < arrival.count; ++i) {
        store_element(dtype, bytes.data(), arrival.offset + i, term(arrival.peer, first + i, salt));
      }
    }
    return bytes;
  }
};

// One rank's transfers and buffers for the cases in which it takes part.
class Program {
 public:
  Program(Network& network, int rank, std::vector<Case> cases)
      : rank_(rank), cases_(std::move(cases)), slots_(cases_.size()) {
    std::vector<Collective> parts;
    for (int i = 0; i < length(cases_); ++i) {
      if (!contains(cases_[i].group, rank)) continue;
      slots_[i].number = length(parts);
      parts.push_back(cases_[i].part_of(rank));
      parts.back().sequence = i;
      slots_[i].input = tabulate(cases_[i].dtype, parts.back().count,
                                 [&](Index at) { return term(rank, at, cases_[i].salt); });
      slots_[i].expected = cases_[i].expected(rank);
    }
    transfers_ = network.prepare(parts);
  }

  void start(int i) {
    Slot& slot = slots_[i];
    if (slot.number < 0) return;
    const Case& c = cases_[i];
    const Index count = length(slot.expected) / static_cast<Index>(size_of(c.dtype));
    slot.output =
        c.in_place ? slot.input : tabulate(c.dtype, count, [](Index) { return kUntouched; });
    transfers_[slot.number]->start((c.in_place ? slot.output : slot.input).data(),
                                   slot.output.data());
  }

  bool has_arrived(int i) const { return slots_[i].output == slots_[i].expected; }

  void finish(int i) {
    if (slots_[i].number < 0) return;
    transfers_[slots_[i].number]->wait();
    EXPECT_TRUE(has_arrived(i)) << "case " << i << " on rank " << rank_;
  }

  void run_in_turn() {
    for (int i = 0; i < length(cases_); ++i) {
      start(i);
      finish(i);
    }
  }

 private:
  struct Slot {
    int number = -1;
    Bytes input, output, expected;
  };

  int rank_;
  std::vector<Case> cases_;
  std::vector<Slot> slots_;
  std::vector<std::unique_ptr<Transfer>> transfers_;
};

class NetworkTest : public testing::Test {
 protected:
  Group everyone() const {
    Group group(world.size());
    std::iota(group.begin(), group.end(), 0);
    return group;
  }

  void run(std::vector<Case> cases, const Traffic& traffic = {}) const {
    const auto network = network_under_test(world, traffic);
    Program(*network, world.rank(), std::move(cases)).run_in_turn();
  }

  std::vector<float> all_reduce(std::vector<float> values, Combiner combiner,
                                const Traffic& traffic = {}) const {
    const auto network = network_under_test(world, traffic);
    const auto transfers = network->prepare(
        {{.combiner = combiner, .group = everyone(), .count = length(values), .gradient = true}});
    transfers[0]->start(values.data(), values.data());
    transfers[0]->wait();
    return values;
  }

  const World world{MPI_COMM_WORLD};
};

TEST_F(NetworkTest, AllReducesAnySizeInPlaceOrNot) {
  std::vector<Case> cases;
  for (const Index size : {Index{0}, Index{1}, Index{7}, Index{20011}, 7 * kWindow + 5}) {
    cases.push_back({Kind::all_reduce, everyone(), size});
    cases.push_back({.group = everyone(), .size = size, .in_place = true});
  }
  for (const DType dtype : {DType::f32, DType::f64, DType::i32, DType::i64}) {
    cases.push_back({Kind::all_reduce, everyone(), 15001, dtype, Combiner::sum});
    cases.push_back({Kind::all_reduce, everyone(), 15001, dtype, Combiner::max});
  }
  run(cases);
}

TEST_F(NetworkTest, ReduceScattersUnevenAndEmptySegments) {
  std::vector<Case> cases;
  for (const Index size : {Index{0}, Index{2}, kWindow / 3, 2 * kWindow + 5}) {
    cases.push_back({.kind = Kind::reduce_scatter, .group = everyone(), .size = size});
  }
  cases.push_back({Kind::reduce_scatter, everyone(), 40000, DType::f64, Combiner::max});
  run(cases);
}

TEST_F(NetworkTest, MovesEveryDtypeAndLeavesTheGapsAlone) {
  std::vector<Case> cases;
  for (const Kind kind : {Kind::all_gather, Kind::all_to_all, Kind::exchange}) {
    cases.push_back({kind, everyone(), 0});
    cases.push_back({kind, everyone(), 30001});
    for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::i32, DType::i64}) {
      cases.push_back(
          {.kind = kind, .group = everyone(), .size = 11, .dtype = dtype, .salt = length(cases)});
    }
  }
  run(cases);
}

TEST_F(NetworkTest, CarriesEqualSegmentsThatLieSideBySide) {
  std::vector<Case> cases;
  for (const Kind kind : {Kind::reduce_scatter, Kind::all_gather, Kind::all_to_all}) {
    cases.push_back({.kind = kind, .group = everyone(), .size = 1001, .regular = true});
  }
  std::ranges::reverse(cases.emplace_back(cases[0]).group);
  run(cases);
  run(cases, {.compute_stream = true});
}

TEST_F(NetworkTest, CutsUpASegmentThatIsTooLongForOneMessage) {
  if (world.size() != 2) GTEST_SKIP() << "needs 2 ranks";
  std::vector<std::int64_t> expected(kMessageBytes / sizeof(std::int64_t) + 3);
  std::iota(expected.begin(), expected.end(), 1);
  std::vector<std::int64_t> output(expected.size());
  Collective part{.kind = Kind::exchange, .dtype = DType::i64};
  (world.is_root() ? part.sends : part.receives) = {{1 - world.rank(), 0, length(expected)}};
  const auto network = network_under_test(world, {});
  const auto transfers = network->prepare({part});
  transfers[0]->start(expected.data(), output.data());
  transfers[0]->wait();
  EXPECT_TRUE(world.is_root() || output == expected);
}

TEST_F(NetworkTest, OnlyItsMembersMakeEachOfTheOverlappingGroups) {
  if (world.size() < 4) GTEST_SKIP() << "needs 4 ranks";
  const auto network = network_under_test(world, {});
  if (world.rank() >= 4) return;
  std::vector<Collective> parts;
  for (const Group& group : {Group{2, 3}, Group{0, 2}, Group{0, 1}}) {
    if (contains(group, world.rank())) parts.push_back({.group = group, .count = 1});
  }
  const auto transfers = network->prepare(parts);
  std::vector<float> values(parts.size(), 2.5F);
  for (int i = 0; i < length(parts); ++i) transfers[i]->start(&values[i], &values[i]);
  for (const auto& transfer : transfers) transfer->wait();
  EXPECT_THAT(values, testing::Each(5.0F));
}

TEST_F(NetworkTest, ALaterProgramReusesTheGroups) {
  const auto network = network_under_test(world, {});
  const std::vector<Case> cases{{Kind::all_reduce, everyone(), 5}};
  Program first(*network, world.rank(), cases);
  // One rank at a time, which would block if the group were made again.
  std::unique_ptr<Program> second;
  for (int rank = 0; rank < world.size(); ++rank) {
    if (rank == world.rank()) second = std::make_unique<Program>(*network, rank, cases);
    world.barrier();
  }
  second->run_in_turn();
  first.run_in_turn();
}

TEST_F(NetworkTest, ManyTransfersInFlightSurviveRanksThatPollAtRandom) {
  std::mt19937 shared(world.size());
  std::mt19937 own(world.rank());
  std::vector<Group> groups{everyone()};
  while (groups.size() < 5) {
    Group group = everyone();
    std::erase_if(group, [&](int) { return shared() % 3 == 0; });
    std::ranges::shuffle(group, shared);
    if (!group.empty()) groups.push_back(group);
  }
  std::vector<Case> cases(80);
  for (int i = 0; i < length(cases); ++i) {
    const auto kind = static_cast<Kind>(shared() % 7 % 5);
    const Index limit = i % 4 != 0 ? 50 : kind == Kind::all_reduce ? 5 * kWindow : kWindow / 2;
    cases[i] = {.kind = kind,
                .group = groups[shared() % groups.size()],
                .size = static_cast<Index>(shared()) % limit,
                .gradient = shared() % 2 == 0,
                .in_place = kind == Kind::all_reduce && shared() % 2 == 0,
                .salt = i};
  }
  const auto network = network_under_test(world, {true, 2, 3});
  Program program(*network, world.rank(), cases);

  for (int step = 0; step < 2; ++step) {
    std::vector<int> in_flight;
    for (int next = 0; next < length(cases) || !in_flight.empty();) {
      if (next < length(cases) && (in_flight.empty() || shared() % 4 != 0)) {
        program.start(next);
        in_flight.push_back(next++);
      } else {
        std::swap(in_flight[shared() % in_flight.size()], in_flight.back());
        program.finish(in_flight.back());
        in_flight.pop_back();
      }
      if (own() % 3 == 0) network->progress();
      if (own() % 16 == 0) std::this_thread::sleep_for(std::chrono::microseconds(own() % 2000));
    }
  }
}

TEST_F(NetworkTest, ProgressAloneCompletesEveryKind) {
  if (!tests_mpi()) GTEST_SKIP() << "a GPU's results come with the wait";
  std::vector<Case> cases;
  for (const Kind kind : {Kind::all_reduce, Kind::reduce_scatter, Kind::all_gather,
                          Kind::all_to_all, Kind::exchange}) {
    cases.push_back({kind, everyone(), kind == Kind::all_reduce ? 5 * kWindow : kWindow / 2});
  }
  const auto network = network_under_test(world, {});
  network->progress();
  Program program(*network, world.rank(), cases);
  for (int i = 0; i < length(cases); ++i) program.start(i);
  for (int i = 0; i < length(cases); ++i) {
    while (!program.has_arrived(i)) network->progress();
  }
  for (int i = 0; i < length(cases); ++i) program.finish(i);
}

// Rank 0 holds a reduction back until a later one on the same group is complete.
TEST_F(NetworkTest, NeitherASmallCollectiveNorAnotherCommunicatorQueuesBehindAGradient) {
  if (!tests_mpi()) GTEST_SKIP() << "NCCL needs one order of starts";
  const Case gradient{.group = everyone(), .size = 3 * kWindow, .gradient = true};
  for (const bool later_is_gradient : {false, true}) {
    const auto network = network_under_test(world, {.communicators = later_is_gradient ? 2 : 1});
    Program program(*network, world.rank(),
                    {gradient, {.group = everyone(), .size = 3, .gradient = later_is_gradient}});
    if (!world.is_root()) program.start(0);
    program.start(1);
    program.finish(1);
    if (world.is_root()) program.start(0);
    program.finish(0);
  }
}

TEST_F(NetworkTest, HierarchicalAllReduceWorksOnEqualAndUnequalNodes) {
  for (const int ranks_per_node : {2, 3}) {
    std::vector<Case> cases;
    for (const Index size : {Index{1}, Index{600}, 4 * kWindow + 3}) {
      cases.push_back({.group = everyone(), .size = size, .gradient = true});
      cases.push_back({.group = everyone(), .size = size, .gradient = true, .in_place = true});
    }
    run(cases, {.hierarchical = true, .ranks_per_node = ranks_per_node});
  }
}

TEST_F(NetworkTest, DeclaredNodesAreSummedFirst) {
  if (world.size() != 6) GTEST_SKIP() << "needs 6 ranks";
  // A 1 is lost if it is added to a large term before those have cancelled.
  const std::vector<float> terms{1, 0, 0, 1e10F, -1e10F, 0};
  const std::vector<float> mine{terms[world.rank()]};
  EXPECT_THAT(all_reduce(mine, Combiner::sum), ElementsAre(0));
  EXPECT_THAT(all_reduce(mine, Combiner::sum, {.hierarchical = true, .ranks_per_node = 3}),
              ElementsAre(1));
}

TEST_F(NetworkTest, TwinGroupsGetTheSameBitsThoughTheNodesDivideThemDifferently) {
  if (world.size() != 6) GTEST_SKIP() << "needs 6 ranks";
  const std::vector<Group> twins{{0, 1, 2}, {3, 4, 5}};
  const auto network = network_under_test(world, {.hierarchical = true, .ranks_per_node = 2});
  const auto transfers = network->prepare(
      {{.group = twins[world.rank() / 3], .count = 1, .gradient = true, .twins = twins}});
  float value = std::vector{1e10F, -1e10F, 1.0F}[world.rank() % 3];
  transfers[0]->start(&value, &value);
  transfers[0]->wait();
  EXPECT_THAT(world.all_gather(std::to_string(value)), testing::Each(std::to_string(value)));
  EXPECT_THAT(network->notes(), ElementsAre(HasSubstr("no all-reduce")));
}

TEST_F(NetworkTest, EveryMemberGetsTheSameBitsInEveryRun) {
  for (const Index count : {Index{100}, 3 * kWindow + 1}) {
    std::mt19937 random(world.rank());
    std::vector<float> values(count);
    for (float& value : values) value = std::uniform_real_distribution<float>(-1, 1)(random);
    const auto digest = [&] {
      std::this_thread::sleep_for(std::chrono::microseconds(random() % 2000));
      const std::vector<float> sums = all_reduce(values, Combiner::sum);
      return std::to_string(
          stable_hash({reinterpret_cast<const char*>(sums.data()), sums.size() * sizeof(float)}));
    };
    const std::string first = digest();
    EXPECT_THAT(world.all_gather(digest()), testing::Each(first));
  }
}

TEST_F(NetworkTest, AMaximumKeepsANaNFromAnyRank) {
  for (const Index count : {Index{9}, kWindow}) {
    std::vector<float> values(count, static_cast<float>(world.rank()));
    values[world.rank()] = std::nanf("");
    const std::vector<float> maxima = all_reduce(values, Combiner::max);
    for (int rank = 0; rank < world.size(); ++rank) EXPECT_TRUE(std::isnan(maxima[rank])) << rank;
    EXPECT_EQ(maxima.back(), world.size() - 1);
  }
}

TEST_F(NetworkTest, NotesSettingsThatCannotApply) {
  const auto notes = [&](const Traffic& traffic) {
    return network_under_test(world, traffic)->notes();
  };
  EXPECT_THAT(notes({}), ElementsAre());
  EXPECT_THAT(notes({true, 1, world.size()}), ElementsAre(HasSubstr("on one node")));
  EXPECT_THAT(notes({false, 1, 2}), ElementsAre(HasSubstr("ranks_per_node")));
  EXPECT_EQ(notes({.communicators = 2}).size(), world.size() == 1 ? 1 : 0);
  if (world.size() < 3) return;
  EXPECT_THAT(notes({true, 1, 1}), ElementsAre(HasSubstr("each node has one rank")));
  const auto network = network_under_test(world, {true, 1, 2});
  network->prepare({{.group = {world.rank()}, .count = 1, .gradient = true}});
  EXPECT_THAT(network->notes(), ElementsAre(HasSubstr("no all-reduce")));
  network->prepare({{.group = everyone(), .count = 1, .gradient = true}});
  EXPECT_THAT(network->notes(), ElementsAre());
}

TEST_F(NetworkTest, RefusesWhatItCannotCarry) {
  EXPECT_THROW(network_under_test(world, {.communicators = 0}), AgreedInputError);
  const auto network = network_under_test(world, {});
  EXPECT_THROW(network->prepare({{.dtype = DType::bf16, .group = everyone(), .count = 1}}), Error);
  EXPECT_THROW(network->prepare({{.group = {world.rank(), world.size()}}}), Error);
  EXPECT_THROW(network->prepare({{.kind = Kind::all_gather, .group = everyone()}}), Error);
}

TEST_F(NetworkTest, ATransferCanBeDestroyedInFlight) {
  if (!tests_mpi()) GTEST_SKIP() << "NCCL cannot cancel one receive";
  if (world.size() < 2) GTEST_SKIP() << "needs 2 ranks";
  const auto network = network_under_test(world, {});
  float never_written = 1;
  const int silent = (world.rank() + 1) % world.size();
  network->prepare({{.kind = Kind::exchange, .receives = {{silent, 0, 1}}}})[0]->start(
      nullptr, &never_written);
  world.barrier();
  Program(*network, world.rank(), {{Kind::exchange, everyone(), 9}}).run_in_turn();
  EXPECT_EQ(never_written, 1);
}

}  // namespace
}  // namespace weft::comm
