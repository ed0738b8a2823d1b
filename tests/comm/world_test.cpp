#include "weft/comm/world.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <cmath>
#include <limits>

#include "weft/comm/agreed_error.hpp"

namespace weft::comm {
namespace {

using testing::StrEq;
using testing::ThrowsMessage;

class WorldTest : public testing::Test {
 protected:
  const World world{MPI_COMM_WORLD};
  const int last = world.size() - 1;
};

TEST_F(WorldTest, NumbersNodesInTheOrderOfTheirFirstRanks) {
  ASSERT_EQ(world.nodes().size(), world.size());
  int next = 0;
  for (const int node : world.nodes()) {
    EXPECT_LE(node, next);
    next = std::max(next, node + 1);
  }
}

TEST_F(WorldTest, CountsTheRanksThatShareItsCores) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  std::vector<int> cores;
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cores.push_back(cpu);
  }
  const int core = cores[world.rank() % cores.size()];
  cpu_set_t one;
  CPU_ZERO(&one);
  CPU_SET(core, &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  const World bound(MPI_COMM_WORLD);
  ASSERT_EQ(sched_setaffinity(0, sizeof allowed, &allowed), 0);

  const std::string place =
      std::to_string(world.nodes()[world.rank()]) + ":" + std::to_string(core);
  EXPECT_EQ(bound.core_sharers(), std::ranges::count(world.all_gather(place), place));
}

TEST_F(WorldTest, SumsAndTakesMaximaThatKeepNaN) {
  std::vector<double> sums{1, static_cast<double>(world.rank())};
  world.all_reduce(sums, Combiner::sum);
  EXPECT_THAT(sums, testing::ElementsAre(world.size(), last * world.size() / 2));

  for (int odd_one = 0; odd_one < world.size(); ++odd_one) {
    std::vector<double> maxima{world.rank() - 100.0, world.rank() == odd_one ? std::nan("") : 1};
    world.all_reduce(maxima, Combiner::max);
    EXPECT_THAT(maxima, testing::ElementsAre(last - 100, testing::IsNan()));
  }
}

TEST_F(WorldTest, PassesTextOfAnyLength) {
  const auto text_of = [](int rank) {
    return std::string(std::size_t{5000} * rank, static_cast<char>(rank - 1));
  };
  EXPECT_EQ(world.broadcast(text_of(world.rank())), "");
  EXPECT_EQ(world.broadcast(text_of(world.rank()), last), text_of(last));
  const std::vector<std::string> texts = world.all_gather(text_of(world.rank()));
  ASSERT_EQ(texts.size(), world.size());
  for (int rank = 0; rank <= last; ++rank) EXPECT_EQ(texts[rank], text_of(rank));
}

TEST_F(WorldTest, AllRanksThrowTheErrorOfTheLowestThatFailed) {
  const int first = last / 2;
  const auto work = [&] {
    if (world.rank() == first) throw InputError("a.yaml:1:2", "bad");
    if (world.rank() > first) throw Error("later");
  };
  EXPECT_THAT([&] { world.together(work); },
              ThrowsMessage<AgreedInputError>(StrEq("a.yaml:1:2: bad")));
  int runs = 0;
  world.together([&] { ++runs; });
  EXPECT_EQ(runs, 1);
}

TEST_F(WorldTest, AFailureNamesItsRankUnlessAllFailed) {
  const auto on_last = [&] {
    if (world.rank() == last) throw std::bad_alloc();
  };
  const std::string prefix = last > 0 ? "rank " + std::to_string(last) + ": " : "";
  EXPECT_THAT([&] { world.together(on_last); },
              ThrowsMessage<AgreedError>(StrEq(prefix + "out of memory")));
  EXPECT_THAT([&] { world.together([] { throw Error("disk full"); }); },
              ThrowsMessage<AgreedError>(StrEq("disk full")));
}

}  // namespace
}  // namespace weft::comm
