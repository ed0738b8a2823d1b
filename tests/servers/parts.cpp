// The parts of the asynchronous modes, under schedules that the tests choose.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <latch>
#include <random>

#include "scenarios/models.hpp"
#include "support/arrays.hpp"
#include "weft/base/error.hpp"
#include "weft/deck/deck.hpp"
#include "weft/ops/table.hpp"
#include "weft/train/data.hpp"
#include "weft/train/servers/crew.hpp"
#include "weft/train/servers/dispatcher.hpp"
#include "weft/train/servers/replica.hpp"
#include "weft/train/servers/store.hpp"

namespace weft::test {
namespace {

using train::Dispatcher;

// Worker 0 is slow. Each worker's step is a read, an update and the next ask, at random moments.
Index worst_staleness(std::optional<Index> bound) {
  constexpr int kWorkers = 4;
  constexpr Index kSteps = 2000;
  enum Next : std::uint8_t { kAsks, kWaits, kReads, kUpdates };
  Dispatcher dispatcher(kWorkers, 0, kSteps, bound);
  std::vector<Next> next(kWorkers, kAsks);
  std::vector<Index> read(kWorkers);
  std::seed_seq seed{1};
  std::mt19937 dice(seed);
  Index version = 0;
  Index worst = 0;
  for (Index turn = 0; turn < 1000 * kSteps && !dispatcher.over(); ++turn) {
    const int worker = static_cast<int>(dice() % kWorkers);
    if (worker == 0 && dice() % 10 != 0) continue;
    if (next[worker] == kReads) {
      read[worker] = version;
      next[worker] = kUpdates;
    } else if (next[worker] == kUpdates) {
      worst = std::max(worst, version++ - read[worker]);
      next[worker] = kAsks;
    } else if (next[worker] == kAsks) {
      dispatcher.ask(worker);
      next[worker] = kWaits;
      while (const auto deal = dispatcher.deal()) next[deal->worker] = kReads;
    }
  }
  EXPECT_TRUE(dispatcher.over());
  EXPECT_EQ(version, kSteps);
  return worst;
}

TEST(Dispatcher, LetsStalenessReachItsBoundAndNoMore) {
  for (const Index bound : {0, 1, 2, 7}) EXPECT_EQ(worst_staleness(bound), bound);
  EXPECT_GT(worst_staleness(std::nullopt), 20);
}

TEST(Dispatcher, DealsOneStepEvenIfHaltedAtOnce) {
  Dispatcher dispatcher(2, 5, 9, std::nullopt);
  dispatcher.halt();
  dispatcher.ask(1);
  dispatcher.ask(0);
  EXPECT_EQ(dispatcher.deal().value_or(Dispatcher::Deal{}).step, 6);
  EXPECT_FALSE(dispatcher.deal());
  EXPECT_FALSE(dispatcher.over());
  dispatcher.ask(1);
  EXPECT_TRUE(dispatcher.over());
}

// No job can end before all have begun.
TEST(Crew, WorksAtTheSameTimeAndHandsBackAnError) {
  std::latch all_begun(3);
  train::Crew crew(3, [&](int member) {
    all_begun.arrive_and_wait();
    if (member == 1) throw Error("failed");
  });
  for (int member = 0; member < 3; ++member) crew.start(member);
  int errors = 0;
  while (crew.busy()) {
    try {
      if (!crew.collect()) std::this_thread::yield();
    } catch (const Error&) {
      ++errors;
    }
  }
  EXPECT_EQ(errors, 1);
}

// One server and its workers in one process, on a table of which each step reads row 0 twice.
struct Bench {
  static constexpr double kRate = 0.25;
  OpTable ops = ops::builtin_table();
  Deck deck;
  std::unique_ptr<io::Dataset> data;
  kernels::Buffer memory;
  StateShard table;
  std::optional<train::Store> store;

  Bench(const std::string& servers, bool sparse, Index rows, const std::string& clip = "0")
      : deck(parse_deck(make_deck(2, {{"id", "", 1}},
                                  std::string("\n  - {op: embedding, name: e, in: id, sparse: ") +
                                      (sparse ? "true" : "false") +
                                      ", features: 1, rows: " + std::to_string(rows) + R"(}
  - {op: mul, in: [e, e]}
  - {op: mean, name: loss})"),
                        "deck.yaml", {"parallel.servers=" + servers, "train.clip_norm=" + clip},
                        ops)),
        data(train::open_training_set(deck)),
        memory(rows * sizeof(double)),
        table{
            {"e.weight", DType::f64, {rows, 1}, true, Box::whole({rows, 1}), 0, 1, memory.data()}} {
    write_shard(table, std::vector<double>(rows, 3));
    store.emplace(deck, ops, std::vector{table}, 0, 2);
  }

  comm::Message gradient(int worker) {
    train::Replica replica(deck, ops, *data);
    replica.load(data->batch_at({}, 2, 1));
    comm::Message pull;
    comm::Message state;
    comm::Message push;
    replica.write_pull(0, pull);
    state.put(train::MessageKind::state);
    store->read(worker, pull, state);
    state.take<train::MessageKind>();
    replica.take_state(0, state);
    const std::vector<double> outputs = replica.run();
    push.put(train::Push{1, kRate, outputs[0], outputs[1]});
    replica.write_push(0, push);
    traffic = pull.bytes() + state.bytes() + push.bytes();
    return push;
  }

  std::size_t traffic = 0;
};

TEST(Store, AppliesAStaleGradientAsItIsOrCompensated) {
  for (const bool sparse : {false, true}) {
    for (const double strength : {0.0, 0.5}) {
      Bench bench(strength == 0 ? "{ranks: 1, mode: async}"
                                : "{ranks: 1, mode: dc_asgd, compensation: 0.5}",
                  sparse, 2);
      comm::Message first = bench.gradient(0);
      comm::Message second = bench.gradient(1);
      EXPECT_EQ(bench.store->apply(0, first).staleness, 0);
      EXPECT_EQ(bench.store->apply(1, second).staleness, 1);
      // Both gradients are 6, and the first takes the weight from 3 to 1.5.
      const double weight = 1.5 - Bench::kRate * (6 + strength * 6 * 6 * (1.5 - 3));
      EXPECT_THAT(read_shard(bench.table), testing::ElementsAre(weight, 3));
    }
  }
}

TEST(Store, CompensatesTheClippedGradient) {
  Bench bench("{ranks: 1, mode: dc_asgd}", false, 2, "2");
  comm::Message first = bench.gradient(0);
  comm::Message second = bench.gradient(1);
  bench.store->apply(0, first);
  bench.store->apply(1, second);
  // Both gradients are clipped from 6 to 2, and the first takes the weight from 3 to 2.5.
  EXPECT_NEAR(read_shard(bench.table)[0], 2.5 - Bench::kRate * (2 + 2 * 2 * (2.5 - 3)), 1e-6);
}

TEST(Store, MovesOnlyTheRowsOfASparseTableThatAStepReads) {
  const auto traffic = [](bool sparse) {
    Bench bench("{ranks: 1, mode: async}", sparse, 1000);
    bench.gradient(0);
    return bench.traffic;
  };
  EXPECT_LT(traffic(true), 100U);
  EXPECT_GT(traffic(false), 16000U);
}

}  // namespace
}  // namespace weft::test
