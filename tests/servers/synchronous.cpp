// Synchronous parameter servers are a placement, and give the one-rank result.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "scenarios/models.hpp"
#include "scenarios/plan.hpp"
#include "support/trial.hpp"
#include "weft/deck/deck.hpp"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

const Spread kOneOfEach{2, "{servers: 1}"};
const Spread kTwoServers{5, "{servers: {ranks: 2, mode: sync}}"};
const Spread kThreeServers{5, "{mesh: {w: 2}, data: w, servers: 3, gradients: {bucket: 0}}"};

TEST(SynchronousServers, EqualSerialWithBuffersTiesAndClipping) {
  for (const char* name : {"cnn", "gpt"}) {
    EXPECT_TRUE(equals_serial({.deck = model(name),
                               .overrides = {"train.optimizer.momentum=0.9", "train.clip_norm=0.5"},
                               .gradients = true,
                               .evaluate = {"loss"},
                               .stress = {.poison = true}},
                              {kOneOfEach, kTwoServers, kThreeServers}))
        << name;
  }
}

TEST(SynchronousServers, EqualSerialWithMicroBatchesRecomputationAndAShortBatch) {
  EXPECT_TRUE(equals_serial({.deck = model("mlp"),
                             .overrides = {"train.optimizer={kind: adamw, lr: 0.01}",
                                           "train.params={up.bias: {frozen: true}}"},
                             .steps = 3,
                             .batches = {5, 2}},
                            {{5, "{servers: 2, micro_batches: 2, recompute: [up, act]}"}}));
}

TEST(SynchronousServers, EqualSerialWithSparseTablesAndControlFlow) {
  const std::vector<Spread> spreads{
      kOneOfEach, kThreeServers, {5, "{servers: 2, micro_batches: 2, recompute: ['**']}"}};
  for (const char* kind : {"sgd", "adam"}) {
    EXPECT_TRUE(equals_serial({.deck = model("bags"),
                               .overrides = {std::string("train.optimizer.kind=") + kind},
                               .evaluate = {"loss"},
                               .stress = {.poison = true}},
                              spreads));
  }
  EXPECT_TRUE(equals_serial({.deck = model("control")}, {kTwoServers}));
}

TEST(SynchronousServers, HoldAllStateInEvenShares) {
  const std::string deck = make_deck(4, {{"x", "6"}, {"y", "8"}}, R"(
  - {op: param, name: gain, shape: []}
  - {op: linear, name: fc, in: x, features: 8}
  - {op: mul, name: out, in: [fc, gain]}
  - {op: mse, name: loss, in: [out, y]})");
  const Trial trial{deck, 5, "{servers: 2}", {"train.optimizer={kind: adam, lr: 0.01}"}};
  const Outcome outcome = run(trial);
  EXPECT_THAT(outcome.held.at("fc.weight"), ElementsAre(0, 0, 0, 24, 24));
  EXPECT_THAT(outcome.held.at("fc.weight:exp_avg_sq"), ElementsAre(0, 0, 0, 24, 24));
  EXPECT_THAT(outcome.held.at("gain:exp_avg"), ElementsAre(0, 0, 0, 1, 0));
  EXPECT_EQ(difference(outcome, run(serial(trial))), "");
}

TEST(SynchronousServers, MoveOnlyTheRowsOfASparseTableThatAStepReads) {
  const auto traffic = [](const std::string& rows, int rank) {
    const std::string deck = make_deck(
        8, {{"id", "3", 10}, {"y", "3, 16"}},
        "\n  - {op: embedding, name: e, in: id, features: 16, sparse: true, rows: " + rows +
            "}\n  - {op: mse, name: loss, in: [e, y]}");
    return plan({deck, 4, "{servers: 2}"}, rank).bytes({});
  };
  for (const int rank : {0, 3}) {
    EXPECT_GT(traffic("1000", rank), 0);
    EXPECT_EQ(traffic("1000000", rank), traffic("1000", rank));
  }
}

TEST(ServersAndCompression, AreWrittenAsTheyAreRead) {
  for (const char* section :
       {"{servers: {ranks: 3, mode: dc_asgd, max_staleness: 0, compensation: 0.25}}",
        "{compression: {sparsity: 0.99, ramp: 7, min_elements: 5}}"}) {
    const std::string yaml = to_yaml(parse_parallel(std::string("parallel: ") + section, "a"));
    const ParallelSettings read = parse_parallel(yaml, "b");
    EXPECT_FALSE(read.search.on);
    if (read.compression) {
      EXPECT_EQ(std::tuple(read.compression->sparsity, read.compression->ramp,
                           read.compression->min_elements),
                std::tuple(0.99, 7, 5));
    } else {
      EXPECT_EQ(std::tuple(read.servers.ranks, read.servers.mode, read.servers.max_staleness,
                           read.servers.compensation),
                std::tuple(3, ServerMode::dc_asgd, 0, 0.25));
    }
  }
}

TEST(ServersAndCompression, AreNeverChosenByTheSearch) {
  const std::string text = plan_text({model("gpt"), 4, "auto"});
  EXPECT_THAT(text, Not(HasSubstr("servers")));
  EXPECT_THAT(text, Not(HasSubstr("compression")));
}

TEST(ServersAndCompression, RefuseWhatDoesNotGoWithThem) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"{servers: 4}", "4 servers and a worker need 5 ranks, but the job has 4"},
      {"{servers: 1, mesh: {dp: 4}, data: dp}", "needs 4 workers, but the servers leave 3"},
      {"{servers: 2, mesh: {dp: 1, mp: 2}, data: dp}", "the workers lie along one axis"},
      {"{servers: {ranks: 1, mode: asink}}", "async"},
      {"{servers: {ranks: 1, max_staleness: 2}}", "needs an asynchronous mode"},
      {"{servers: {ranks: 1, mode: async, compensation: 2}}", "needs 'mode: dc_asgd'"},
      {"{servers: {ranks: 1, mode: async}, micro_batches: 2}", "in one pass"},
      {"{servers: {ranks: 1, mode: hogwild}, gradients: {bucket: 0}}", "no gradients are reduced"},
      {"{servers: 1, zero: 1}", "the servers spread the state already"},
      {"{servers: 1, search: true}", "nothing is left open"},
      {"{servers: 1, compression: 0.9}", "does not go with 'servers'"},
      {"{compression: 0.9, search: true}", "nothing is left open"},
      {"{compression: 0.9, shard: {up.weight: [dp]}}", "each worker runs the whole model"},
      {"{compression: 1}", "'sparsity'"}};
  for (const auto& [section, message] : cases)
    EXPECT_THAT(refusal({model("mlp"), 4, section}), HasSubstr(message)) << section;
}

}  // namespace
}  // namespace weft::test
