// Pipelines and micro-batches give the one-rank numbers, alone and with everything else.

#include <gtest/gtest.h>

#include "models.hpp"
#include "support/trial.hpp"

namespace weft::test {
namespace {

std::string staged(const std::string& pipeline, int micro_batches) {
  return "pipeline: {" + pipeline + "}, micro_batches: " + std::to_string(micro_batches);
}

// With a metric, a shorter batch, and an evaluation.
Trial chain() {
  return {.deck = chain_deck(),
          .overrides = {"train.metrics=[accuracy]"},
          .batches = {8, 2, 7},
          .evaluate = {"loss", "accuracy", "loss:count"}};
}

class Schedule : public testing::TestWithParam<const char*> {
 protected:
  static std::string along_pp(int micro_batches, const std::string& more = "") {
    return staged(std::string("axis: pp, schedule: ") + GetParam() + more, micro_batches);
  }
  static bool interleaved() { return std::string(GetParam()) == "interleaved"; }
};

TEST_P(Schedule, WithBalancedCutsAndAValueThatSkipsStagesEqualsSerial) {
  EXPECT_TRUE(equals_serial(chain(), {{4, on_mesh("pp: 4, dp: 1", "", along_pp(3))},
                                      {4, on_mesh("pp: 4, dp: 1", "", along_pp(1))},
                                      {3, on_mesh("pp: 3, dp: 1", "", along_pp(8))},
                                      {6, on_mesh("dp: 3, pp: 2", "", along_pp(5))}}));
}

TEST_P(Schedule, PutsLayersWhereTheCutsSay) {
  Trial trial = chain();
  trial.ranks = 3;
  const std::string cuts = interleaved() ? "l.0, l.1, l.2, l.3, head" : "l.0, l.4";
  trial.parallel = on_mesh("pp: 3, dp: 1", "", along_pp(4, ", cuts: [" + cuts + "]"));
  const Outcome outcome = run(trial);
  EXPECT_EQ(difference(outcome, run(serial(trial))), "");
  EXPECT_EQ(outcome.held.at("stem.bias"), (std::vector<Index>{7, 0, 0}));
  EXPECT_EQ(outcome.held.at("l.3.fc.bias"), (std::vector<Index>{0, 7, 0}));
  EXPECT_EQ(outcome.held.at("head.bias"), (std::vector<Index>{0, 0, 5}));
  EXPECT_EQ(outcome.held.at("l.2.fc.bias").at(0), interleaved() ? 7 : 0);
}

TEST_P(Schedule, CombinesWithEveryOtherStrategy) {
  const Trial trial{.deck = model("gpt"),
                    .overrides = {"vars.dropout=0.2", "vars.layers=3", "data.batch=7",
                                  "train.optimizer.momentum=0.9", "train.clip_norm=0.5"},
                    .evaluate = {"loss"},
                    .stress = {.poison = true}};
  const std::string mesh = "pp: 2, dp: 2, mp: 2";
  EXPECT_TRUE(equals_serial(
      trial, {{8, on_mesh(mesh, kTensorPins, along_pp(3) + ", zero: {axis: dp, stage: 1}")},
              {8, on_mesh(mesh, kSequencePins,
                          along_pp(2) + ", zero: {axis: dp, stage: 3}, recompute: [h.*]")}}));
}

INSTANTIATE_TEST_SUITE_P(Pipeline, Schedule,
                         testing::Values("gpipe", "1f1b", "interleaved", "zero_bubble"),
                         [](const auto& info) { return std::string(info.param); });

TEST(Pipeline, RunsOnMeshesOfDifferentShapes) {
  const std::string meshes =
      "meshes: {a: {ranks: [5, 0, 2], axes: {dp: 3}}, b: {ranks: [1, 3, 4, 6], axes: {dp: 2, mp: "
      "2}}, c: {ranks: [7], axes: {dp: 1}}}, data: dp, "
      "shard: {l.3.fc.weight: {mesh: b, layout: [mp]}, l.4.fc.weight: {mesh: b, layout: [_, "
      "mp]}}, ";
  const std::string stages = "meshes: [a, b, c], cuts: [l.2, l.6], schedule: ";
  EXPECT_TRUE(
      equals_serial(chain(), {{8, "{" + meshes + staged(stages + "1f1b", 3) + "}"},
                              {8, "{" + meshes + staged(stages + "zero_bubble", 2) + "}"}}));
}

TEST(Pipeline, SharesATiedWeightBetweenStagesUnderZero) {
  std::vector<Spread> spreads;
  for (const std::string stage : {"1", "2", "3"}) {
    const std::string more = staged("axis: pp", 2) + ", zero: {axis: dp, stage: " + stage + "}";
    spreads.push_back({6, on_mesh(stage == "2" ? "pp: 3, dp: 2" : "pp: 2, dp: 3", "", more)});
  }
  EXPECT_TRUE(equals_serial(
      {.deck = model("gpt"), .overrides = {"train.optimizer.momentum=0.9"}, .steps = 3}, spreads));
}

TEST(Pipeline, CarriesTheSkipsOfASplitUNet) {
  const std::string more = staged("axis: pp, cuts: [bottom, joined]", 3);
  EXPECT_TRUE(
      equals_serial({model("unet"), 6, on_mesh("pp: 3, dp: 1, p: 2", "x: [dp, _, p]", more)}));
}

TEST(Accumulation, EqualsOneLargeBatch) {
  const Trial trial{.deck = model("gpt"), .overrides = {"vars.dropout=0.2", "data.batch=8"}};
  EXPECT_TRUE(equals_serial(
      trial, {{1, on_mesh("dp: 1", "", "micro_batches: 3")},
              {3, on_mesh("dp: 3", "", "micro_batches: 8")},
              {2, on_mesh("dp: 2", "", "micro_batches: 3, zero: {axis: dp, stage: 2}")},
              {4, on_mesh("dp: 2, mp: 2", kTensorPins, "micro_batches: 2, recompute: [h.*]")}}));
}

TEST(Accumulation, AddsATermThatNoSampleEntersOnce) {
  const std::string deck = make_deck(5, {{"x", "3"}, {"y", "2"}}, R"(
  - {op: param, name: w, shape: [3, 2], init: {normal: 1}}
  - {op: matmul, name: guess, in: [x, w]}
  - {op: mse, name: error, in: [guess, y]}
  - {op: mul, in: [w, w]}
  - {op: sum, name: penalty}
  - {op: add, name: loss, in: [error, penalty]})");
  EXPECT_TRUE(equals_serial({deck}, {{2, on_mesh("dp: 2", "", "micro_batches: 3")},
                                     {2, on_mesh("pp: 2, dp: 1", "", staged("axis: pp", 3))}}));
}

TEST(Accumulation, TrainsAParameterWithARowForEachSample) {
  const std::string deck = make_deck(5, {{"x", "3"}, {"y", "2"}}, R"(
  - {op: linear, name: fc, in: x, features: 2}
  - {op: param, name: codes, shape: [5, 2]}
  - {op: mul, name: guess, in: [fc, codes]}
  - {op: mse, name: error, in: [guess, y]}
  - {op: mse, name: penalty, in: [codes, 0]}
  - {op: add, name: loss, in: [error, penalty]})");
  Trial trial{deck};
  trial.overrides = {"train.clip_norm=0.1"};
  EXPECT_TRUE(equals_serial(
      trial, {{1, on_mesh("dp: 1", "", "micro_batches: 3")},
              {3, on_mesh("dp: 3", "", "micro_batches: 2, zero: {stage: 3}")},
              {4, on_mesh("pp: 2, dp: 2", "", staged("axis: pp", 3) + ", zero: {stage: 2}")}}));
}

TEST(GradientNorm, CountsEachElementOnceWhereverItLives) {
  // The gradient of `a` is 9 ones. That of `b.weight` is 16 ones, summed over its two uses.
  const std::string deck = make_deck(2, {{"x", "4"}}, R"(
  - {op: param, name: a, shape: [9]}
  - {op: sum, name: first}
  - {op: linear, name: b, in: x, features: 4, bias: false}
  - {op: sum, name: second}
  - {op: linear, name: again, in: x, features: 4, bias: false, tie: b.weight}
  - {op: sum, name: third}
  - {op: add, name: two, in: [first, second]}
  - {op: add, name: loss, in: [two, third]})");
  const std::vector<Spread> spreads{
      {1, "auto"},
      {2, "{mesh: {mp: 2}, shard: {a: [mp]}}"},
      {6, on_mesh("dp: 2, mp: 3", "a: [mp]", "zero: {axis: dp, stage: 2}")},
      {4, on_mesh("pp: 2, dp: 2", "a: [dp]", staged("axis: pp, cuts: [b]", 1))},
      {4, on_mesh("pp: 2, dp: 2", "a: [dp]", staged("axis: pp, cuts: [again]", 2))}};
  for (const Spread& spread : spreads) {
    Trial trial{deck, spread.ranks, spread.parallel};
    trial.feeds = {{{"x", {{2, 4}, std::vector<double>(8, 0.25)}}}};
    EXPECT_NEAR(run(trial).steps[0].grad_norm, 5, 1e-14) << spread.parallel;
  }
}

}  // namespace
}  // namespace weft::test
