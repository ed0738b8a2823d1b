// The settings that trade memory, traffic or precision change the result only as they say.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "models.hpp"
#include "support/trial.hpp"
#include "weft/base/error.hpp"

namespace weft::test {
namespace {

using testing::Contains;
using testing::HasSubstr;

std::string zero(int stage) { return "zero: {axis: dp, stage: " + std::to_string(stage) + "}"; }

TEST(Passes, GiveTheSameResultInEveryCombination) {
  std::vector<Spread> spreads;
  for (unsigned choice = 0; choice < 64; ++choice) {
    const auto on = [&](unsigned bit) { return (choice >> bit & 1U) != 0; };
    const auto flag = [&](unsigned bit) { return std::string(on(bit) ? "true" : "false"); };
    std::string more = "passes: {fuse_update: " + flag(0) + ", fuse_bias_activation: " + flag(1) +
                       ", fuse_batch_norm_activation: " + flag(2) + ", in_place: " + flag(3) + "}";
    if (on(4)) more += ", gradients: {bucket: 0}";
    if (on(5)) more += ", " + zero(2);
    spreads.push_back({2, on_mesh("dp: 2", "", more)});
  }
  EXPECT_TRUE(equals_serial({.deck = model("cnn"),
                             .overrides = {"train.optimizer.momentum=0.9"},
                             .stress = {.poison = true}},
                            spreads));
}

TEST(Zero, EachStageEqualsSerialAloneAndWithATensorSplit) {
  std::vector<Spread> spreads;
  for (const int stage : {1, 2, 3}) {
    spreads.push_back({5, on_mesh("dp: 5", "", zero(stage))});
    spreads.push_back({6, on_mesh("dp: 3, mp: 2", kTensorPins, zero(stage))});
  }
  EXPECT_TRUE(equals_serial({.deck = model("gpt"),
                             .overrides = {"train.optimizer.momentum=0.9", "train.clip_norm=0.5"},
                             .steps = 3,
                             .evaluate = {"loss"}},
                            spreads));
}

TEST(Zero, SharesOutTheMomentsAndAtStageThreeTheWeights) {
  for (const int stage : {1, 2, 3}) {
    const Outcome outcome = run({model("gpt"),
                                 3,
                                 on_mesh("dp: 3", "", zero(stage)),
                                 {"vars.hidden=15", "train.optimizer={kind: adam, lr: 1e-3}"}});
    EXPECT_EQ(outcome.held.at("h.0.up.weight:exp_avg"), std::vector<Index>(3, 45));
    EXPECT_EQ(outcome.held.at("h.0.up.weight"), std::vector<Index>(3, stage == 3 ? 45 : 135));
  }
}

TEST(Zero, MovesNeitherAFrozenLayerNorAHeadThatFeedsNoLoss) {
  Trial trial{make_deck(5, {{"x", "4"}, {"y", "2"}}, R"(
  - {op: linear, name: first, in: x, features: 7}
  - {op: linear, name: fixed, features: 5}
  - {op: linear, name: spare, features: 3}
  - {op: linear, name: head, in: fixed, features: 2}
  - {op: mse, name: loss, in: [head, y]})")};
  trial.overrides = {"train.optimizer={kind: adamw, lr: 0.01, weight_decay: 0.1}",
                     "train.params={fixed.*: {frozen: true}}"};
  const Outcome expected = run(trial);
  for (const std::string name : {"fixed.weight", "fixed.bias", "spare.weight", "spare.bias"}) {
    EXPECT_EQ(expected.state.at(name), expected.initial.at(name)) << name;
  }
  EXPECT_NE(expected.state.at("first.weight"), expected.initial.at("first.weight"));
  trial.ranks = 3;
  for (const int stage : {1, 2, 3}) {
    trial.parallel = on_mesh("dp: 3", "", zero(stage));
    EXPECT_TRUE(gives(trial, expected));
  }
}

TEST(Recomputation, DrawsTheSameMasksAndUpdatesStatisticsOnce) {
  const std::string deck = make_deck(5, {{"x", "3, 7"}}, R"(
  - {block: unit, name: u, in: x, repeat: 3}
  - {op: sin}
  - {op: mean, name: loss}
blocks:
  unit:
    - {op: conv, name: c, channels: 3, kernel: 3, padding: 1}
    - {op: batch_norm, name: n}
    - {op: relu}
    - {op: dropout, name: d, p: 0.3}
    - {op: add, in: [input, d]})");
  EXPECT_TRUE(equals_serial({.deck = deck, .steps = 3, .stress = {.poison = true}},
                            {{1, on_mesh("dp: 1", "", "recompute: [u.*]")},
                             {3, on_mesh("dp: 3", "", "recompute: [u]")},
                             {2, on_mesh("dp: 2", "", "recompute: [u.*.n, u.1.d]")},
                             {4, on_mesh("dp: 2, p: 2", "x: [dp, _, p]", "recompute: [u.*]")}}));
}

TEST(Stress, TinyBucketsDelaysAndPoisonChangeNoBit) {
  const std::string tiny = "gradients: {bucket: 64, communicators: 2}";
  const std::vector<Trial> trials{
      {model("cnn"), 3, on_mesh("dp: 3", "", tiny)},
      {model("unet"), 4, on_mesh("dp: 2, p: 2", "x: [dp, _, p]", tiny + ", " + zero(3))},
      {model("gpt"), 4, on_mesh("dp: 2, mp: 2", kSequencePins, tiny + ", " + zero(2))},
      {model("gpt"), 4,
       on_mesh("pp: 2, dp: 2", "", tiny + ", pipeline: {axis: pp}, micro_batches: 3")}};
  for (Trial trial : trials) {
    trial.overrides = {"train.precision=f32"};
    const Outcome calm = run(trial);
    EXPECT_EQ(difference(calm, run(serial(trial)), {1e-5, 1e-7}), "") << trial.parallel;
    trial.stress = {.poison = true, .delay_microseconds = 200};
    EXPECT_TRUE(gives(trial, calm, kExact));
  }
}

TEST(GradientTraffic, TakesAnyRouteToTheSameResult) {
  const std::string tiers = "gradients: {hierarchical: true, bucket: 512, communicators: 2}";
  EXPECT_TRUE(equals_serial(
      {model("gpt")},
      {{3, on_mesh("dp: 3", "", "gradients: {overlap: false}")},
       {3, on_mesh("dp: 3", "", "gradients: {bucket: 0, communicators: 3}")},
       {4, on_mesh("dp: 4", "", "gradients: {hierarchical: true}, ranks_per_node: 2")},
       {5, on_mesh("dp: 5", "", tiers + ", ranks_per_node: 3")},
       {8, on_mesh("dp: 4, mp: 2", kTensorPins, tiers + ", ranks_per_node: 4, " + zero(1))}}));
}

TEST(GradientTraffic, SaysWhenAHierarchyCannotApply) {
  const auto notes = [](const std::string& per_node) {
    const std::string more = "gradients: {hierarchical: true}, ranks_per_node: " + per_node;
    return run({model("mlp"), 4, on_mesh("dp: 4", "", more)}).notes;
  };
  const auto complaint = testing::AllOf(HasSubstr("hierarch"), HasSubstr("one node"));
  EXPECT_THAT(notes("4"), Contains(complaint).Times(1));
  EXPECT_THAT(notes("2"), Contains(complaint).Times(0));
}

TEST(Comparison, SeesAGradientThatIsOffByOneInAMillion) {
  EXPECT_FALSE(equals_serial({model("mlp"), 2, on_mesh("dp: 2", "", "gradient_scale: 1.000001")}));
}

TEST(GradientScale, MultipliesTheGradientButNotTheLoss) {
  Outcome expected = run({.deck = model("mlp"), .overrides = {"train.optimizer.lr=0.15"}});
  for (StepOutcome& step : expected.steps) step.outputs.at(":grad_norm").values[0] *= 3;
  EXPECT_TRUE(gives({model("mlp"), 2, on_mesh("dp: 2", "", "gradient_scale: 3")}, expected));
  EXPECT_TRUE(
      gives({model("mlp"), 6, on_mesh("dp: 3, mp: 2", "", "gradient_scale: sum")}, expected));
  EXPECT_TRUE(equals_serial({model("mlp"), 3, on_mesh("dp: 3", "", "gradient_scale: mean")}));
}

TEST(Bf16, StaysCloseToF32OnAnyLayout) {
  const std::vector<Trial> trials{
      {model("gpt"), 4, on_mesh("dp: 2, mp: 2", kTensorPins, zero(3))},
      {model("llama"), 2, "{mesh: {pp: 2}, pipeline: {axis: pp}, micro_batches: 3}"},
      {model("unet"), 3, "{mesh: {p: 3}, shard: {x: [_, _, p]}}"}};
  for (Trial trial : trials) {
    SCOPED_TRACE(trial.parallel);
    trial.steps = 3;
    trial.overrides = {"train.precision=f32"};
    const Outcome full = run(serial(trial));
    trial.overrides = {"train.precision=bf16"};
    const Outcome alone = run(serial(trial));
    EXPECT_NE(alone.steps[0].loss, full.steps[0].loss);
    // bf16 has 8 significant bits.
    EXPECT_EQ(difference(alone, full, {0x1p-6, 0}), "");
    EXPECT_TRUE(gives(trial, alone, {0x1p-8, 0}));
  }
}

TEST(Bf16, KeepsUpdatesTooSmallForItInTheMasterWeights) {
  const Outcome outcome = run({model("mlp"),
                               2,
                               on_mesh("dp: 2"),
                               {"train.precision=bf16", "train.optimizer={kind: adam, lr: 1e-5}"},
                               1});
  const std::vector<double>& before = outcome.initial.at("up.weight").values;
  const std::vector<double>& after = outcome.state.at("up.weight").values;
  for (int i = 0; i < length(before); ++i) EXPECT_NEAR(std::abs(after[i] - before[i]), 1e-5, 1e-7);
}

TEST(Refusal, ReachesAllRanksAndLeavesTheJobUsable) {
  EXPECT_THROW(run({model("mlp"), 3, on_mesh("dp: 3", "upp.weight: [dp]")}), InputError);
  EXPECT_TRUE(equals_serial({model("mlp"), 3, on_mesh("dp: 3", "up.weight: [dp]")}));
}

}  // namespace
}  // namespace weft::test
