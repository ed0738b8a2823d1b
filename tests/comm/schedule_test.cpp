#include "weft/comm/schedule.hpp"

#include <gtest/gtest.h>

#include <map>
#include <numeric>
#include <tuple>

namespace weft::comm {
namespace {

using Kind = Collective::Kind;

constexpr Index kWindow = kWindowBytes / sizeof(float);

Group first_ranks(int count) {
  Group group(count);
  std::iota(group.begin(), group.end(), 0);
  return group;
}

// What the schedules of all members add up to.
struct Totals {
  Index most_sent = 0;  // elements, by one member
  std::size_t most_rounds = 0;
  Index between_nodes = 0;  // elements, by all members
};

// Also checks that each send meets a receive of its size, and that the scratch buffer is enough.
Totals totals(const Collective& collective, const std::vector<int>& nodes, bool by_node) {
  Totals result;
  std::map<std::tuple<int, int, int>, std::vector<Index>> sent;
  auto received = sent;
  for (const int rank : collective.group) {
    const auto strands = make_schedule(collective, rank, by_node ? nodes : std::vector<int>{});
    Index elements = 0;
    std::size_t rounds = 0;
    for (int strand = 0; strand < length(strands); ++strand) {
      rounds += strands[strand].size();
      for (const Round& round : strands[strand]) {
        for (const Round::Message& m : round.sends) {
          sent[{rank, m.peer, strand}].push_back(m.count);
          elements += m.count;
          if (!nodes.empty() && nodes[rank] != nodes[m.peer]) result.between_nodes += m.count;
        }
        for (const Round::Message& m : round.receives) {
          received[{m.peer, rank, strand}].push_back(m.count);
          EXPECT_TRUE(m.at.buffer != Place::Buffer::scratch || m.at.offset + m.count <= kWindow);
        }
      }
    }
    result.most_sent = std::max(result.most_sent, elements);
    result.most_rounds = std::max(result.most_rounds, rounds);
  }
  EXPECT_TRUE(sent == received);
  return result;
}

Totals all_reduce_totals(int ranks, Index count) {
  return totals({.group = first_ranks(ranks), .count = count}, {}, false);
}

TEST(Schedule, ALargeAllReduceSendsAboutTwiceItsSizeOnAnyGroup) {
  const Index count = 8 * kWindow + 1;
  for (const int ranks : {2, 3, 12, 31, 96, 256}) {
    EXPECT_LE(all_reduce_totals(ranks, count).most_sent, count * 21 / 10) << ranks;
  }
}

TEST(Schedule, ASmallAllReduceTakesLogarithmicallyManyRounds) {
  EXPECT_EQ(all_reduce_totals(1024, 1).most_rounds, 10);
  EXPECT_EQ(all_reduce_totals(1021, 1000).most_rounds, 11);
}

TEST(Schedule, AHierarchySendsEachElementBetweenTwoNodesOnceEachWay) {
  const Collective collective{.group = first_ranks(9), .count = 10 * kWindow};
  for (const std::vector<int>& nodes :
       {std::vector{0, 1, 0, 1, 0, 1, 0, 1, 0}, std::vector{0, 0, 0, 0, 1, 0, 0, 0, 0}}) {
    EXPECT_EQ(totals(collective, nodes, true).between_nodes, 2 * collective.count);
    EXPECT_GT(totals(collective, nodes, false).between_nodes, 2 * collective.count);
  }
}

TEST(Schedule, AReduceScatterOfSmallSegmentsSharesItsRounds) {
  Collective collective{.kind = Kind::reduce_scatter, .group = first_ranks(64)};
  for (const int rank : collective.group) {
    collective.sends.push_back({rank, collective.count, kWindow / 32});
    collective.count += kWindow / 32;
  }
  EXPECT_EQ(totals(collective, {}, false).most_rounds, 2);
}

TEST(Schedule, CountsPassThirtyTwoBits) {
  const Index count = (Index{1} << 32U) + 1;
  EXPECT_GE(all_reduce_totals(2, count / 2 + 1).most_sent, count / 2);

  const Collective collective{.kind = Kind::exchange, .count = count, .sends = {{1, 0, count}}};
  const std::vector<Strand> strands = make_schedule(collective, 0);
  Index covered = 0;
  for (const Round::Message& message : strands.at(0).at(0).sends) {
    EXPECT_EQ(message.at.offset, covered);
    EXPECT_LE(message.count * sizeof(float), kMessageBytes);
    covered += message.count;
  }
  EXPECT_EQ(covered, count);
}

}  // namespace
}  // namespace weft::comm
