// Splits of every kind give the one-rank numbers.

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "placements.hpp"
#include "support/trial.hpp"

namespace weft::test {
namespace {

Array counting(const Shape& shape) {
  Array array{shape, std::vector<double>(volume(shape))};
  std::iota(array.values.begin(), array.values.end(), 0);
  return array;
}

Array filled(const Shape& shape, double value) {
  return {shape, std::vector<double>(volume(shape), value)};
}

std::string pinned(const std::string& axes, const std::string& pins) {
  return "{mesh: {" + axes + "}, shard: {" + pins + "}}";
}

TEST(TensorSplit, ByOutputsAndThenInputsEqualsSerial) {
  EXPECT_TRUE(equals_serial({two_products_deck(), 2, kTwoProducts}));
}

TEST(TensorSplit, ByInputsAddsTheBiasOnce) {
  Trial trial{make_deck(2, {{"x", "5"}, {"y", "3"}}, R"(
  - {op: linear, name: fc, in: x, features: 3}
  - {op: mse, name: loss, in: [fc, y]})"),
              3, pinned("mp: 3", "fc.weight: [_, mp]")};
  trial.state = {{"fc.weight", filled({3, 5}, 0)}, {"fc.bias", {{3}, {100, 200, 300}}}};
  trial.outputs = {"fc", "fc.bias:grad"};
  EXPECT_EQ(run(trial).steps[0].outputs.at("fc").values,
            (std::vector<double>{100, 200, 300, 100, 200, 300}));
  EXPECT_TRUE(equals_serial(trial));
}

TEST(TensorSplit, OfAGptWithDropoutMatchesInSinglePrecision) {
  const Trial trial{.deck = model("gpt"),
                    .overrides = {"vars={width: 48, heads: 6, hidden: 100, layers: 2, context: 19, "
                                  "vocabulary: 67, dropout: 0.1}",
                                  "data.batch=7", "train.precision=f32"},
                    .steps = 5};
  EXPECT_TRUE(equals_serial(trial,
                            {{2, "auto"},
                             {3, on_mesh("dp: 3")},
                             {5, on_mesh("dp: 5")},
                             {4, on_mesh("dp: rest, mp: 2", kTensorPins)},
                             {3, on_mesh("dp: 1, mp: 3", kTensorPins)},
                             {5, on_mesh("dp: 1, mp: 5", kTensorPins)},
                             {6, on_mesh("dp: 2, mp: 3", kTensorPins)}},
                            {1e-5, 0}));
}

TEST(TensorSplit, WithASequenceSplitKeepsReplicasIdenticalUnderAdam) {
  Trial trial{model("gpt"), 6, on_mesh("dp: 2, mp: 3", kSequencePins)};
  trial.overrides = {"vars.dropout=0.1", "train.precision=f32",
                     "train.optimizer={kind: adam, lr: 1e-2}"};
  trial.steps = 20;
  // A run throws if two replicas differ in a bit.
  const Outcome outcome = run(trial);
  EXPECT_EQ(outcome.held.at("h.0.ln1.weight"), std::vector<Index>(6, 9));
  EXPECT_NE(outcome.state.at("h.0.ln1.weight"), outcome.initial.at("h.0.ln1.weight"));
  EXPECT_NEAR(outcome.steps.back().loss, run(serial(trial)).steps.back().loss, 1e-4);
}

TEST(SequenceSplit, ThroughNormsAndAttentionEqualsSerial) {
  const std::string pins = "tokens: [dp, sp], targets: [dp, sp]";
  EXPECT_TRUE(equals_serial({.deck = model("gpt"), .overrides = {"vars.dropout=0.2"}},
                            {{2, on_mesh("dp: 1, sp: 2", pins)},
                             {6, on_mesh("dp: 2, sp: 3", pins)},
                             {8, on_mesh("dp: 1, sp: 8", pins)},
                             {4, on_mesh("dp: 2, mp: 2", kSequencePins)},
                             {4, on_mesh("dp: 1, sp: 2, mp: 2", kTensorPins + ", " + pins)}}));
}

TEST(FurtherMeshes, ThatOverlapEachReduceTheirOwnValue) {
  const Outcome outcome = run({.deck = three_sums_deck(),
                               .ranks = 4,
                               .parallel = kOverlappingGroups,
                               .steps = 0,
                               .evaluate = {"total_a", "total_b", "total_c"},
                               .jitter = 0});
  ASSERT_EQ(outcome.evaluation.size(), 3U);
  for (const auto& [name, total] : outcome.evaluation) EXPECT_EQ(total, filled({}, 5)) << name;
  EXPECT_EQ(outcome.held.at("c"), (std::vector<Index>{1, 0, 1, 0}));
}

TEST(FurtherMeshes, LeaveTheOtherRanksIdle) {
  const Trial trial{.deck = one_product_deck(),
                    .ranks = 4,
                    .parallel = kOuterRanks,
                    .steps = 0,
                    .evaluate = {"y"}};
  EXPECT_TRUE(equals_serial(trial, Tolerance{1e-6, 0}));
  EXPECT_EQ(run(trial).held.at("w"), (std::vector<Index>{30, 0, 0, 30}));
}

TEST(FurtherMeshes, HoldOnlyTheirOwnLayersAndEqualSerial) {
  EXPECT_TRUE(equals_serial(
      {model("mlp")}, {{2, kTwoRanks}, {4, kTwoPairs}, {4, kGeluPinnedLate}, {8, kTwoSquares}}));
  const Outcome outcome = run({model("mlp"), 8, kTwoSquares});
  EXPECT_EQ(outcome.held.at("up.weight"), (std::vector<Index>{20, 15, 0, 0, 20, 15, 0, 0}));
  EXPECT_EQ(outcome.held.at("down.weight"), (std::vector<Index>{0, 0, 12, 9, 0, 0, 12, 9}));
}

TEST(UnevenShards, GiveTheMeanOfAllElements) {
  const auto mean = [](int rows) {
    return run({.deck = make_deck(rows, {{"x", "4"}}, " [{op: mean, name: mean, in: x}]"),
                .ranks = 2,
                .parallel = on_mesh("dp: 2"),
                .steps = 0,
                .evaluate = {"mean"},
                .feeds = {{{"x", counting({rows, 4})}}}})
        .evaluation.at("mean")
        .values.at(0);
  };
  EXPECT_NEAR(mean(3), 5.5, 1e-6);
  EXPECT_EQ(mean(1), 1.5);
}

TEST(UnevenShards, SurviveAReshapeAcrossTheSplit) {
  const std::string deck = make_deck(12, {{"x", "8"}}, R"(
  - {op: param, name: before, shape: [12, 8], init: {normal: 1}}
  - {op: mul, name: columns, in: [x, before]}
  - {op: reshape, name: regrouped, shape: [16, 6]}
  - {op: param, name: after, shape: [16, 6], init: {normal: 1}}
  - {op: mul, in: [regrouped, after]}
  - {op: sin}
  - {op: sum, name: loss})");
  EXPECT_TRUE(equals_serial({.deck = deck, .outputs = {"regrouped"}, .gradients = true},
                            {{4, pinned("p: 4", "columns: [_, p]")},
                             {4, pinned("p: 4", "columns: [_, p], regrouped: [_, p]")},
                             {5, pinned("p: 5", "columns: [p], regrouped: [p]")}}));
}

TEST(UnevenShards, FollowABatchThatChangesBetweenSteps) {
  const Trial trial{
      .deck = model("cnn"), .steps = 4, .batches = {8, 1, 8, 3}, .evaluate = {"loss"}};
  EXPECT_TRUE(equals_serial(trial, {{4, on_mesh("dp: 4")}}));
}

TEST(WorkingDim, OfSoftmaxNormsAndStridedConvolutionMayBeSplit) {
  for (const std::string layer :
       {"softmax, dim: -1", "layer_norm", "rms_norm", "conv, channels: 2, kernel: 3, stride: 2"}) {
    const std::string deck = make_deck(2, {{"x", "3, 5"}}, R"(
  - {op: linear, name: before, in: x, features: 11}
  - {name: layer, op: )" + layer + R"(}
  - {op: linear, features: 2}
  - {op: sin}
  - {op: mean, name: loss})");
    EXPECT_TRUE(equals_serial({.deck = deck, .outputs = {"layer"}},
                              {{3, pinned("p: 3", "before: [_, _, p]")},
                               {4, pinned("p: 4", "before: [_, _, p], layer: [_, _, p]")}}))
        << layer;
  }
}

TEST(SplitVocabulary, GivesTheLossOfTheWholeOne) {
  const auto trial = [](const std::string& scale, const std::string& smoothing) {
    return Trial{make_deck(5, {{"x", "4"}, {"label", "", 11}},
                           R"(
  - {op: linear, name: fc, in: x, features: 11}
  - {op: mul, name: logits, in: [fc, )" +
                               scale + R"(]}
  - {op: cross_entropy, name: loss, in: [logits, label], label_smoothing: )" +
                               smoothing + "}")};
  };
  std::vector<Spread> spreads;
  for (const int ranks : {2, 3, 4}) {
    spreads.push_back({ranks, pinned("mp: rest", "fc.weight: [mp], logits: [_, mp]")});
    Trial flat = trial("0", "0");
    flat.ranks = ranks;
    flat.parallel = spreads.back().parallel;
    EXPECT_NEAR(run(flat).steps[0].loss, std::log(11.0), 1e-14);
  }
  EXPECT_TRUE(equals_serial(trial("1000", "0.1"), spreads));
}

TEST(IgnoredTargets, CountForNothingOnAnyRankOrMicroBatch) {
  Trial trial{make_deck(3, {{"x", "100, 2"}, {"label", "100", 3}}, R"(
  - {op: linear, name: logits, in: x, features: 3}
  - {op: cross_entropy, name: loss, in: [logits, label], ignore_index: -1})")};
  Array label = filled({3, 100}, -1);
  for (int i = 90; i < 200; ++i) label.values[i] = i % 3;
  trial.feeds = {{{"label", label}}};

  Trial watched = trial;
  watched.outputs = {"logits"};
  const StepOutcome first = run(watched).steps[0];
  double sum = 0;
  for (Index i = 90; i < 200; ++i) {
    const double* row = &first.outputs.at("logits").values[3 * i];
    sum += std::log(std::exp(row[0]) + std::exp(row[1]) + std::exp(row[2])) - row[i % 3];
  }
  EXPECT_NEAR(first.loss, sum / 110, 1e-13);
  EXPECT_TRUE(equals_serial(trial, {{3, on_mesh("dp: 3")},
                                    {1, on_mesh("dp: 1", "", "micro_batches: 3")},
                                    {2, on_mesh("dp: 2", "", "micro_batches: 2")},
                                    {2,
                                     "{mesh: {pp: 2}, pipeline: {axis: pp, cuts: [loss]}, "
                                     "micro_batches: 3}"}}));
}

TEST(BatchNorm, UsesTheStatisticsOfTheWholeBatch) {
  const Trial trial{.deck = model("cnn"),
                    .overrides = {"data.batch=4"},
                    .outputs = {"n1", "n2"},
                    .gradients = true,
                    .evaluate = {"logits"}};
  EXPECT_TRUE(
      equals_serial(trial, {{2, on_mesh("dp: 2")}, {3, on_mesh("dp: 3")}, {5, on_mesh("dp: 5")}}));
}

TEST(BatchNorm, WithLocalStatisticsNormalisesEachPartAlone) {
  const auto deck = [](const std::string& middle) {
    return make_deck(5, {{"x", "2, 6"}, {"y", "3, 4"}},
                     "\n  - {op: conv, name: c, in: x, channels: 3, kernel: 3}" + middle +
                         "\n  - {op: mse, name: loss, in: [n, y]}");
  };
  const auto first_step = [](const std::string& text, int ranks, const std::string& parallel) {
    return run({text, ranks, parallel, {}, 1, {}, {}, true, {}, {}, {}, 0}).steps[0].outputs;
  };
  const Arrays parts = first_step(deck(R"(
  - {op: slice, in: c, dim: 0, start: 0, stop: 3}
  - {op: batch_norm, name: upper}
  - {op: slice, in: c, dim: 0, start: 3, stop: 5}
  - {op: batch_norm, name: lower}
  - {op: concat, name: n, in: [upper, lower], dim: 0})"),
                                  1, "auto");
  Arrays expected{{"loss", parts.at("loss")}, {"c.weight:grad", parts.at("c.weight:grad")}};
  for (const std::string gradient : {".weight:grad", ".bias:grad"}) {
    Array& sum = expected["n" + gradient] = parts.at("upper" + gradient);
    for (int i = 0; i < 3; ++i) sum.values[i] += parts.at("lower" + gradient).values[i];
  }
  const std::string local = deck("\n  - {op: batch_norm, name: n, sync: false}");
  const std::string synced = deck("\n  - {op: batch_norm, name: n}");
  EXPECT_EQ(difference(first_step(local, 2, on_mesh("dp: 2")), expected), "");
  EXPECT_EQ(difference(first_step(synced, 2, on_mesh("dp: 2", "", "micro_batches: 2")), expected),
            "");
  EXPECT_NE(difference(first_step(local, 1, "auto"), expected), "");
}

TEST(Evaluation, GivesTheLossOfTheNextTrainingStep) {
  Trial trial{model("gpt"), 4, on_mesh("dp: 2, mp: 2", kTensorPins)};
  trial.evaluate = {"loss"};
  const double evaluated = run(trial).evaluation.at("loss").values.at(0);
  trial.steps = 3;
  EXPECT_NEAR(evaluated, run(trial).steps[2].loss, 1e-13);
}

TEST(Evaluation, DropsNothingAndUsesTheRunningStatistics) {
  Trial trial{make_deck(5, {{"x", "3"}}, R"(
  - {op: batch_norm, name: n, in: x}
  - {op: dropout, name: y, p: 0.5}
  - {op: mse, name: loss, in: [y, x]})"),
              2, on_mesh("dp: 2")};
  trial.feeds = {{{"x", counting({5, 3})}}};
  trial.outputs = trial.evaluate = {"y"};
  const Outcome outcome = run(trial);
  EXPECT_TRUE(contains(outcome.steps[0].outputs.at("y").values, 0.0));
  Array expected = counting({5, 3});
  for (int i = 0; i < 15; ++i) {
    const auto state = [&](const char* name) { return outcome.state.at(name).values[i % 3]; };
    EXPECT_NEAR(state("n.running_mean"), 0.19 * (6 + i % 3), 1e-13);
    const double standard =
        (i - state("n.running_mean")) / std::sqrt(state("n.running_var") + 1e-5);
    expected.values[i] = standard * state("n.weight") + state("n.bias");
  }
  EXPECT_EQ(difference("y", outcome.evaluation.at("y"), expected), "");
}

// A first convolution, so that the layer's input has a gradient, the layer, and a loss.
Trial around_window(const std::string& field, const std::string& layer) {
  return {.deck = make_deck(2, {{"x", "2, " + field}}, R"(
  - {op: conv, name: before, in: x, channels: 4, kernel: 1}
  - {name: layer, op: )" + layer + R"(}
  - {op: sin}
  - {op: mean, name: loss})"),
          .steps = 1,
          .outputs = {"layer"}};
}

TEST(SpatialSplit, InOneDimTakesHalosWiderThanANeighbour) {
  for (const char* layer :
       {"conv, channels: 3, kernel: 7, padding: 3",
        "conv, channels: 3, kernel: 3, dilation: 4, stride: 2, padding: 5",
        "conv, channels: 4, kernel: 2, stride: 3, groups: 4",
        "conv_transpose, channels: 3, kernel: 5, stride: 3, dilation: 2, padding: 4",
        "max_pool, kernel: 6, stride: 1, padding: 3", "avg_pool, kernel: 5, stride: 4, padding: 1",
        "upsample, scale: 3"}) {
    EXPECT_TRUE(equals_serial(around_window("11", layer),
                              {{2, pinned("p: 2", "x: [_, _, p]")},
                               {7, pinned("p: 7", "x: [_, _, p], layer: [_, _, p]")}}))
        << layer;
  }
}

TEST(SpatialSplit, InTwoDimsTakesCorners) {
  for (const char* layer :
       {"conv, channels: 3, kernel: [5, 3], stride: [1, 2], padding: [2, 1], dilation: [2, 1]",
        "conv, channels: 8, kernel: 3, padding: 1, groups: 4",
        "conv_transpose, channels: 3, kernel: 4, stride: 2, padding: 1",
        "max_pool, kernel: 3, stride: 2, padding: 1", "avg_pool, kernel: 2",
        "upsample, scale: 2"}) {
    EXPECT_TRUE(equals_serial(around_window("7, 5", layer),
                              {{6, pinned("p: 3, q: 2", "x: [_, _, p, q]")},
                               {4, pinned("p: 2, q: 2", "before: [_, p, _, q]")}}))
        << layer;
  }
}

TEST(SpatialSplit, InThreeDimsEqualsSerialInBothPrecisions) {
  const std::vector<Spread> cube{{8, pinned("p: 2, q: 2, r: 2", "x: [_, _, p, q, r]")}};
  for (const char* layer :
       {"conv, channels: 3, kernel: 3, padding: 1, stride: [1, 2, 1]",
        "conv_transpose, channels: 2, kernel: 3, stride: 2", "max_pool, kernel: 2, stride: 1",
        "avg_pool, kernel: 3, stride: 2, padding: 1", "upsample, scale: 2"}) {
    Trial trial = around_window("3, 5, 4", layer);
    EXPECT_TRUE(equals_serial(trial, cube)) << layer;
    trial.overrides = {"train.precision=f32"};
    EXPECT_TRUE(equals_serial(trial, cube, {1e-5, 0})) << layer;
  }
}

TEST(ExampleLayouts, EqualSerialAtASmallSize) {
  const std::map<std::string, std::vector<std::string>> small{
      {"fashion_mnist", {"vars.width=1", "data.batch=3"}},
      {"gpt", {"vars.width=8", "vars.context=5", "vars.dropout=0.1", "data.batch=9"}},
      {"llama", {"vars.width=16", "vars.hidden=5", "vars.context=5", "vars.layers=2"}},
      {"mlp", {"vars.width=5", "vars.hidden=7", "data.batch=5"}},
      {"resnet", {"vars.width=1", "data.batch=3"}},
      {"unet", {"vars.width=1", "vars.side=16", "data.batch=2"}}};
  std::map<std::string, Outcome> expected;
  for (const ExampleLayout& layout : example_layouts()) {
    Trial trial{source_file("inputs/" + layout.deck + ".yaml") + source_file(layout.path), 4};
    trial.overrides = {"train.precision=f64", "train.optimizer={kind: sgd, lr: 0.05}",
                       "train.schedule={kind: constant}"};
    for (const std::string& text : small.at(layout.deck)) trial.overrides.push_back(text);
    if (!expected.contains(layout.deck)) expected[layout.deck] = run(serial(trial));
    EXPECT_TRUE(gives(trial, expected[layout.deck])) << layout.path;
  }
}

}  // namespace
}  // namespace weft::test
