// Control flow and derivatives in the loss, beyond what the fixtures from PyTorch show.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "scenarios/models.hpp"
#include "support/trial.hpp"

namespace weft::test {
namespace {

using testing::ElementsAre;

// Doubles x until it reaches 10, for at most 4 rounds.
std::string doubling(const std::string& measure) {
  return make_deck(4, {{"x", ""}}, R"(
  - {op: while, name: loop, in: [x, 0], condition: small, body: double, max: 4}
blocks:
  small: [{op: )" + measure + R"(, name: size}, {op: less, in: [size, 10]}]
  double:
    outputs: [twice, count]
    layers:
      - {op: mul, name: twice, in: [input, 2]}
      - {op: add, name: count, in: [input.1, 1]})");
}

Arrays loop_results(const std::string& measure, const std::vector<double>& x,
                    const Spread& spread) {
  Trial trial{doubling(measure), spread.ranks, spread.parallel};
  trial.steps = 0;
  trial.batches = {length(x)};
  trial.feeds = {{{"x", {{length(x)}, x}}}};
  trial.evaluate = {"loop", "loop.count", "loop.rounds", "loop.unfinished"};
  trial.stress.poison = true;
  return run(trial).evaluation;
}

const std::vector<Spread> kRanks{{1, "auto"},
                                 {3, on_mesh("dp: 3")},
                                 {6, on_mesh("dp: 3, idle: 2")},
                                 {2, on_mesh("dp: 2", "", "micro_batches: 2")}};

TEST(While, EachSampleStopsByItselfOrAtTheMaximum) {
  for (const Spread& spread : kRanks) {
    const Arrays results = loop_results("abs", {12, 3, 0.5, -0.75}, spread);
    EXPECT_THAT(results.at("loop").values, ElementsAre(12, 12, 8, -12));
    EXPECT_THAT(results.at("loop.rounds").values, ElementsAre(0, 2, 4, 4));
    EXPECT_EQ(results.at("loop.count"), results.at("loop.rounds"));
    EXPECT_THAT(results.at("loop.unfinished").values, ElementsAre(0, 0, 1, 0));
    EXPECT_EQ(loop_results("abs", {3}, spread).at("loop.count"), (Array{{1}, {2}}));
  }
}

TEST(While, OneConditionStopsTheWholeBatch) {
  for (const Spread& spread : kRanks) {
    const Arrays early = loop_results("max", {0, 1, 0.5, 3}, spread);
    EXPECT_THAT(early.at("loop").values, ElementsAre(0, 4, 2, 12));
    EXPECT_EQ(early.at("loop.count"), (Array{{}, {2}}));
    EXPECT_THAT(early.at("loop.unfinished").values, ElementsAre(0));
    EXPECT_THAT(loop_results("max", {0, 0.5}, spread).at("loop.unfinished").values, ElementsAre(1));
    EXPECT_THAT(loop_results("max", {0, 50}, spread).at("loop.rounds").values, ElementsAre(0));
  }
}

const std::string kBranches = R"(
blocks:
  convolving:
    - {op: conv, name: conv, channels: 4, kernel: 3, padding: 1}
    - {op: dropout, p: 0.3}
    - {op: reshape, shape: [-1, 6]}
    - {op: linear, name: fc, features: 6}
    - {op: reshape, shape: [batch, 4, 6]}
  attending:
    - {op: attention, name: attn, heads: 2, dropout: 0.2}
    - {op: transpose, order: [1, 0, 2]}
    - {op: linear, name: fc, features: 6}
    - {op: transpose, order: [1, 0, 2]}
    - {op: gru, name: gru, features: 6})";

std::string routing(int batch, const std::string& layers) {
  return make_deck(batch, {{"x", "4, 6"}, {"key", "", 3}, {"y", "4, 6"}},
                   "\n  - {op: linear, name: stem, in: x, features: 6}" + layers +
                       "\n  - {op: mse, name: loss, in: [routed, y]}" + kBranches);
}

const std::string kRouted =
    "\n  - {op: if, name: routed, in: stem, condition: key, then: convolving, else: attending}";

// The masks of dropout are those of a model that gives every sample to both networks.
TEST(If, GivesWhatWhereGivesOnBothBranches) {
  Trial trial{routing(37, R"(
  - {block: convolving, name: routed.then, in: stem}
  - {block: attending, name: routed.else, in: stem}
  - {op: reshape, name: wide, in: key, shape: [batch, 1, 1]}
  - {op: where, name: routed, in: [wide, routed.then, routed.else]})")};
  trial.gradients = true;
  trial.batches = {37, 1, 5};
  trial.steps = 3;
  const Outcome expected = run(trial);
  trial.deck = routing(37, kRouted);
  trial.stress.poison = true;
  const std::string pins =
      "routed.*.fc.weight: [mp], routed.then.conv: [mp, dp], routed.else.attn.q.weight: [mp]";
  for (const Spread& spread :
       std::vector<Spread>{{1, "auto"},
                           {5, on_mesh("dp: 5", "", "zero: {axis: dp, stage: 3}")},
                           {4, on_mesh("dp: 2, mp: 2", pins, "recompute: [routed]")},
                           {3, "{mesh: {pp: 3}, pipeline: {axis: pp}, micro_batches: 4}"}}) {
    trial.ranks = spread.ranks;
    trial.parallel = spread.parallel;
    EXPECT_TRUE(gives(trial, expected));
  }
}

TEST(If, RoundsToBf16AsOnOneRank) {
  Trial trial{routing(37, kRouted)};
  trial.steps = 1;
  trial.gradients = true;
  trial.stress.poison = true;
  trial.overrides = {"train.precision=f32"};
  const Outcome single = run(trial);
  trial.overrides = {"train.precision=bf16"};
  EXPECT_TRUE(gives(trial, single, {0.03, 1e-4}));
  EXPECT_TRUE(equals_serial(trial, {{3, on_mesh("dp: 3")}}, {0.01, 1e-5}));
}

// A row that only the other branch's samples name is not read, so lazy Adam leaves it alone.
TEST(If, ASparseTableMovesOnlyInTheRowsOfItsOwnSamples) {
  for (const std::string condition : {"key", "never"}) {
    Trial trial{make_deck(4, {{"id", "", 4}, {"key", "", 2}},
                          R"(
  - {op: constant, name: never, value: 0}
  - {op: constant, name: zeros, shape: [batch, 1], value: 0}
  - {op: if, name: routed, in: zeros, then: look, condition: )" +
                              condition + R"(}
  - {op: mse, name: loss, in: [routed, 9]}
blocks:
  look: [{op: embedding, name: embed, in: id, rows: 4, features: 1, sparse: true}])"),
                2, on_mesh("dp: 2")};
    trial.overrides = {"train.optimizer={kind: adam}"};
    trial.steps = 1;
    trial.feeds = {{{"id", {{4}, {0, 1, 2, 3}}}, {"key", {{4}, {0, 0, 1, 0}}}}};
    const std::string moment = "routed.then.embed.weight:exp_avg_sq";
    trial.state = {{moment, {{4, 1}, {1, 1, 1, 1}}}};
    const std::vector<double> after = run(trial).state.at(moment).values;
    for (int row = 0; row < 4; ++row)
      EXPECT_EQ(after[row] != 1, row == 2 && condition == "key") << row;
  }
}

// The gradient of a loss with derivatives in it, against central differences of that loss.
void expect_slope(const std::string& deck, const std::string& weight,
                  const std::string& more = "") {
  SCOPED_TRACE(deck);
  Trial trial{deck};
  trial.gradients = true;
  trial.steps = 1;
  trial.stress.poison = true;
  const Outcome outcome = run(trial);
  const auto loss_at = [&](double stride) {
    Trial moved = trial;
    moved.state = outcome.initial;
    moved.state.at(weight).values[1] += stride;
    return run(moved).steps[0].loss;
  };
  const double derived = outcome.steps[0].outputs.at(weight + ":grad").values[1];
  EXPECT_NEAR(derived, (loss_at(1e-6) - loss_at(-1e-6)) / 2e-6, 1e-7);
  EXPECT_GT(std::abs(derived), 1e-4);
  EXPECT_TRUE(equals_serial(trial, {{4, on_mesh("dp: 2, mp: 2", weight + ": [mp]", more)}}));
}

TEST(Grad, IsDifferentiatedThroughFusedOpsAndStatistics) {
  for (const char* op :
       {"batch_norm", "rms_norm", "softmax", "gelu, approximate: tanh",
        "conv, channels: 2, kernel: 2", "attention, heads: 2, kv_heads: 1, dropout: 0.3"}) {
    expect_slope(make_deck(5, {{"x", "3, 4"}}, std::string(R"(
  - {op: linear, name: a, in: x, features: 4}
  - {op: )") + op + R"(}
  - {op: sin, name: u}
  - {op: grad, name: slope, in: [u, x]}
  - {op: mse, name: loss, in: [slope, 0.5]})"),
                 "a.weight");
  }
}

TEST(Grad, IsDifferentiatedThroughALoop) {
  expect_slope(make_deck(5, {{"x", "3"}, {"n", "", 4}}, R"(
  - {op: while, name: loop, in: [x, 0], condition: more, body: step, max: 3}
  - {op: grad, name: slope, in: [loop, x]}
  - {op: mse, name: loss, in: [slope, 0.5]}
blocks:
  more: [{op: less, in: [input.1, n]}]
  step:
    outputs: [next, count]
    layers:
      - {op: linear, name: fc, features: 3}
      - {op: tanh, name: next}
      - {op: add, name: count, in: [input.1, 1]})"),
               "loop.fc.weight", "micro_batches: 2");
}

}  // namespace
}  // namespace weft::test
