// What only the double can show: which calls the network makes, and that wrong ones are caught.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <numeric>

#include "fabric/double.hpp"
#include "weft/base/error.hpp"
#include "weft/comm/world.hpp"
#include "weft/fabric/fabric.hpp"
#include "weft/fabric/gpu/launches.hpp"
#include "weft/kernels/stream.hpp"

namespace weft::fabric {
namespace {

using Kind = Collective::Kind;
using Call = NcclCall::Kind;
using test::gpu::tally;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

std::vector<Call> calls_of(const Collective& collective, int rank,
                           const std::vector<int>& nodes = {}) {
  std::vector<Call> kinds;
  for (const Launch& launch : make_launches(collective, rank, nodes).sequence) {
    for (const NcclCall& call : launch.calls) kinds.push_back(call.kind);
  }
  return kinds;
}

TEST(Launches, EvenSegmentsTakeOneCallAndUnevenOnesACallEach) {
  const std::vector<Segment> even{{0, 3, 4}, {1, 7, 4}, {2, 11, 4}};
  const std::vector<Segment> uneven{{0, 0, 4}, {1, 4, 3}, {2, 7, 0}};
  const auto scatter = [](const std::vector<Segment>& segments) {
    return calls_of({.kind = Kind::reduce_scatter, .group = {0, 1, 2}, .sends = segments}, 0);
  };
  const auto gather = [](const std::vector<Segment>& segments) {
    return calls_of(
        {.kind = Kind::all_gather, .group = {0, 1, 2}, .count = 4, .receives = segments}, 0);
  };
  EXPECT_THAT(scatter(even), ElementsAre(Call::reduce_scatter));
  EXPECT_THAT(scatter(uneven), ElementsAre(Call::reduce, Call::reduce));
  EXPECT_THAT(gather(even), ElementsAre(Call::all_gather));
  EXPECT_THAT(gather(uneven), ElementsAre(Call::broadcast, Call::broadcast));
  EXPECT_THAT(calls_of({.group = {0, 1, 2, 3}, .count = 8}, 1, {0, 0, 1, 1}),
              ElementsAre(Call::reduce_scatter, Call::all_reduce, Call::all_gather));
}

class NcclTest : public testing::Test {
 protected:
  void SetUp() override {
    if (world.size() < 2 || std::getenv("DOUBLE_GPUS") != nullptr) GTEST_SKIP() << "needs 2 GPUs";
  }

  Collective all_reduce(bool gradient = false) const {
    Collective collective{.group = Group(world.size()), .count = 4, .gradient = gradient};
    std::iota(collective.group.begin(), collective.group.end(), 0);
    return collective;
  }

  // Starts all of them, in the order of their indices in `order`, and then waits.
  void run(comm::Network& network, const std::vector<Collective>& collectives,
           const std::vector<int>& order) const {
    constexpr std::size_t kRoom = 128;
    const kernels::Buffer memory(2 * kRoom * collectives.size());
    kernels::fill_bytes(memory.data(), 0, memory.size());
    const auto transfers = network.prepare(collectives);
    const long waits = tally().host_waits;
    for (const int i : order) {
      transfers[i]->start(memory.data() + 2 * kRoom * i, memory.data() + 2 * kRoom * i + kRoom);
    }
    for (const auto& transfer : transfers) transfer->wait();
    EXPECT_EQ(tally().host_waits, waits);
  }

  test::gpu::Tally cost_of_a_step(const Traffic& traffic) const {
    const int next = (world.rank() + 1) % world.size();
    const int previous = (world.rank() + world.size() - 1) % world.size();
    const Collective shift{
        .kind = Kind::exchange, .sends = {{next, 0, 4}}, .receives = {{previous, 0, 4}}};
    const test::gpu::Tally before = tally();
    const auto network = connect(world, traffic);
    run(*network, {all_reduce(true), all_reduce(true), all_reduce(true), all_reduce(), shift},
        {0, 1, 2, 3, 4});
    return {tally().communicators - before.communicators, tally().launches - before.launches,
            tally().side_streams - before.side_streams};
  }

  const comm::World world{MPI_COMM_WORLD};
};

TEST_F(NcclTest, GradientsExchangesAndTheRestHaveTheirOwnStreams) {
  const test::gpu::Tally cost = cost_of_a_step({.communicators = 2});
  EXPECT_EQ(cost.communicators, 4);
  EXPECT_EQ(cost.side_streams, 4);
  EXPECT_EQ(cost.launches, 5);
}

TEST_F(NcclTest, TheComputeStreamCarriesEverythingOnRequest) {
  const test::gpu::Tally cost = cost_of_a_step({.communicators = 2, .compute_stream = true});
  EXPECT_EQ(cost.communicators, 2);
  EXPECT_EQ(cost.side_streams, 0);
}

TEST_F(NcclTest, AnNcclThatCannotOrderLaunchesGetsOneStream) {
  for (const auto& [variable, value] :
       {std::pair("DOUBLE_NCCL_VERSION", "22501"), std::pair("NCCL_LAUNCH_ORDER_IMPLICIT", "0")}) {
    setenv(variable, value, 1);
    EXPECT_EQ(cost_of_a_step({.communicators = 2}).side_streams, 1);
    EXPECT_THAT(connect(world, {})->notes(), ElementsAre(HasSubstr("shares one stream")));
    unsetenv(variable);
  }
}

TEST_F(NcclTest, TheDoubleRefusesRanksThatDisagree) {
  const auto is_refused = [&](const std::vector<Collective>& collectives,
                              const std::vector<int>& order) {
    const auto network = connect(world, {});
    EXPECT_THAT([&] { run(*network, collectives, order); },
                ThrowsMessage<Error>(HasSubstr(" meets ")));
    EXPECT_TRUE(network->fault());
  };
  const bool odd = world.is_root();
  Collective changed = all_reduce();
  changed.count += odd ? 1 : 0;
  is_refused({changed}, {0});
  changed = all_reduce();
  changed.dtype = odd ? DType::i32 : DType::f32;
  is_refused({changed}, {0});
  is_refused({all_reduce(), all_reduce(true)}, odd ? std::vector{1, 0} : std::vector{0, 1});

  if (world.size() != 2) return;
  const std::vector<Segment> other{{1 - world.rank(), 0, 4}};
  const Collective both{.kind = Kind::exchange, .sends = other, .receives = other};
  const Collective send{.kind = Kind::exchange, .sends = other};
  is_refused({odd ? both : send}, {0});
}

}  // namespace
}  // namespace weft::fabric
