#include <gmock/gmock.h>

#include <cmath>
#include <limits>

#include "support/trial.hpp"

namespace weft::test {
namespace {

using Values = std::vector<double>;

constexpr double kInf = std::numeric_limits<double>::infinity();

auto near(const Values& expected) {
  return testing::Pointwise(testing::DoubleNear(1e-12), expected);
}

// One step on a parameter `z` with these values. `layers` follow it, and one of them is `loss`.
Trial on_parameter(const Array& z, const std::string& layers) {
  Trial trial;
  trial.deck = "model: [{op: param, name: z, shape: " + to_string(z.shape) + "}, " + layers +
               "]\ntrain: {steps: 1, precision: f64}\n";
  trial.steps = 1;
  trial.gradients = true;
  trial.state["z"] = z;
  return trial;
}

StepOutcome with_targets(const Array& z, const std::string& layers, const Array& y, bool labels) {
  Trial trial = on_parameter(z, layers);
  trial.deck +=
      "inputs: {y: {shape: " + std::string(labels ? "[batch], dtype: i64" : "[batch, 3]") +
      "}}\ndata: {batch: " + std::to_string(y.shape[0]) + "}\n";
  trial.feeds = {{{"y", y}}};
  return run(trial).steps.at(0);
}

Values of_layer(const std::string& layer, const Array& z) {
  Trial trial = on_parameter(z, "{name: y, op: " + layer + "}, {op: sum, name: loss}");
  trial.outputs = {"y"};
  return run(trial).steps.at(0).outputs.at("y").values;
}

TEST(Comparisons, GiveOneOrZeroAndFailOnNaN) {
  const Array z{{4}, {0, 1, 2, std::nan("")}};
  const std::map<std::string, Values> expected{
      {"less", {1, 0, 0, 0}},          {"less_equal", {1, 1, 0, 0}}, {"greater", {0, 0, 1, 0}},
      {"greater_equal", {0, 1, 1, 0}}, {"equal", {0, 1, 0, 0}},      {"not_equal", {1, 0, 1, 1}}};
  for (const auto& [op, values] : expected)
    EXPECT_EQ(of_layer(op + ", in: [z, 1]", z), values) << op;
}

TEST(Logic, TakesAnyNumberButZeroForTrue) {
  const Array z{{2, 2}, {0, -3, 0, 2}};
  const auto with_transpose = [&](const std::string& op) {
    Trial trial = on_parameter(z, "{op: transpose, name: t, order: [1, 0]}, {op: " + op +
                                      ", name: y, in: [z, t]}, {op: sum, name: loss}");
    trial.outputs = {"y"};
    return run(trial).steps.at(0).outputs.at("y").values;
  };
  EXPECT_EQ(with_transpose("logical_and"), (Values{0, 0, 0, 1}));
  EXPECT_EQ(with_transpose("logical_or"), (Values{0, 1, 1, 1}));
  EXPECT_EQ(with_transpose("minimum"), (Values{0, -3, -3, 2}));
  EXPECT_EQ(with_transpose("maximum"), (Values{0, 0, 0, 2}));
  EXPECT_EQ(of_layer("logical_not", z), (Values{1, 0, 1, 0}));
  EXPECT_EQ(of_layer("where, in: [z, z, 7]", z), (Values{7, -3, 7, 2}));
}

TEST(TensorArrays, HaveNoEntryOutsideTheirRange) {
  const Array z{{2, 2}, {1, 2, 3, 4}};
  EXPECT_EQ(of_layer("array_read, in: [z, 1]", z), (Values{2, 4}));
  EXPECT_EQ(of_layer("array_read, in: [z, 2]", z), (Values{0, 0}));
  EXPECT_EQ(of_layer("array_write, in: [z, 0, 9]", z), (Values{9, 2, 9, 4}));
  EXPECT_EQ(of_layer("array_write, in: [z, -1, 9]", z), z.values);
}

constexpr const char* kCrossEntropy = "{op: cross_entropy, name: loss, in: [z, y]}";

TEST(CrossEntropy, TakesMaskedClassesAndWhollyMaskedRowsThatAreIgnored) {
  const StepOutcome step = with_targets({{2, 3}, {1000, -kInf, 1000, -kInf, -kInf, -kInf}},
                                        kCrossEntropy, {{2}, {2, -100}}, true);
  EXPECT_NEAR(step.loss, std::log(2), 1e-12);
  EXPECT_THAT(step.outputs.at("z:grad").values, near({0.5, 0, -0.5, 0, 0, 0}));
}

TEST(CrossEntropy, IsZeroWhenAllLabelsAreIgnored) {
  const StepOutcome step = with_targets({{1, 3}, {1, 2, 3}}, kCrossEntropy, {{1}, {-100}}, true);
  EXPECT_EQ(step.loss, 0);
  EXPECT_EQ(step.grad_norm, 0);
}

TEST(CrossEntropy, TakesProbabilities) {
  const StepOutcome step = with_targets({{1, 3}, {0, std::log(3), -kInf}}, kCrossEntropy,
                                        {{1, 3}, {0.5, 0.5, 0}}, false);
  EXPECT_NEAR(step.loss, -(std::log(0.25) + std::log(0.75)) / 2, 1e-12);
  EXPECT_THAT(step.outputs.at("z:grad").values, near({-0.25, 0.25, 0}));
}

TEST(Accuracy, TakesTheFirstLargestClassAndSkipsIgnoredLabels) {
  const StepOutcome step =
      with_targets({{4, 3}, {1, 5, 5, 1, 5, 5, 2, 2, 2, 0, 0, 9}},
                   "{op: accuracy, name: hits, in: [z, y]}, {op: mul, name: none, in: [z, 0]}, "
                   "{op: sum, name: zero}, {op: add, name: loss, in: [hits, zero]}",
                   {{4}, {1, 2, 0, -100}}, true);
  EXPECT_NEAR(step.loss, 2.0 / 3, 1e-12);
}

TEST(BceWithLogits, HasTheRightSlopeAtZeroAndFarFromIt) {
  const StepOutcome step =
      run(on_parameter({{3}, {0, 1000, -1000}}, "{op: bce_with_logits, name: loss, in: [z, 0.25]}"))
          .steps.at(0);
  EXPECT_NEAR(step.loss, (std::log(2) + 750 + 250) / 3, 1e-12);
  EXPECT_THAT(step.outputs.at("z:grad").values, near({0.25 / 3, 0.75 / 3, -0.25 / 3}));
}

TEST(Elu, HasAFiniteGradientWhereTheExponentialOverflows) {
  const Outcome outcome =
      run(on_parameter({{3}, {1000, 0, -1}}, "{op: elu, alpha: 2}, {op: sum, name: loss}"));
  EXPECT_THAT(outcome.steps.at(0).outputs.at("z:grad").values, near({1, 2, 2 * std::exp(-1)}));
}

TEST(ConvTranspose, TakesOutputPaddingBeyondItsStride) {
  Trial trial = on_parameter({{1, 1, 2}, {1, 10}},
                             "{op: conv_transpose, name: c, channels: 1, kernel: 2, dilation: 3, "
                             "padding: 1, output_padding: 2, bias: false}, {op: sum, name: loss}");
  trial.state["c.weight"] = {{1, 1, 2}, {2, 3}};
  trial.outputs = {"c"};
  const StepOutcome step = run(trial).steps.at(0);
  EXPECT_THAT(step.outputs.at("c").values, near({20, 0, 3, 30, 0}));
  EXPECT_THAT(step.outputs.at("z:grad").values, near({3, 5}));
  EXPECT_THAT(step.outputs.at("c.weight:grad").values, near({10, 11}));
}

TEST(BatchNorm, MovesItsBuffersByTheUnbiasedVarianceWithOrWithoutSync) {
  for (const std::string sync : {"true", "false"}) {
    Trial trial;
    trial.deck =
        "inputs: {x: {shape: [batch, 1]}}\ndata: {batch: 3}\n"
        "train: {steps: 1, precision: f64}\n"
        "model: [{op: batch_norm, name: n, momentum: 0.5, sync: " +
        sync + "}, {op: sum, name: loss}]";
    trial.steps = 1;
    trial.feeds = {{{"x", {{3, 1}, {1, 3, 8}}}}};
    trial.state = {{"n.running_mean", {{1}, {2}}}, {"n.running_var", {{1}, {1}}}};
    const Arrays state = run(trial).state;
    EXPECT_THAT(state.at("n.running_mean").values, near({3}));
    EXPECT_THAT(state.at("n.running_var").values, near({7}));
  }
}

TEST(Update, ChangesNoStateAfterALossOrGradientThatIsNotFinite) {
  // The root of 0 has an infinite slope. An infinite constant has none at all.
  for (const char* spoiler :
       {"{op: sqrt, in: z}, {op: sum, name: bad}", "{op: constant, name: bad, value: .inf}"}) {
    Trial trial =
        on_parameter({{2, 1}, {0, 4}}, std::string("{op: batch_norm}, {op: max, name: m}, ") +
                                           spoiler + ", {op: add, name: loss, in: [m, bad]}");
    trial.overrides = {"train.optimizer=adamw"};
    const Outcome outcome = run(trial);
    EXPECT_FALSE(std::isfinite(outcome.steps.at(0).loss + outcome.steps[0].grad_norm));
    EXPECT_EQ(difference(outcome.state, outcome.initial, kExact), "");
  }
}

TEST(Update, ClipsTheGradientBeforeItAddsTheDecay) {
  Trial trial = on_parameter({{2}, {3, 4}}, "{op: mse, name: loss, in: [z, 0]}");
  trial.overrides = {"train.optimizer={lr: 0.25, weight_decay: 0.1}", "train.clip_norm=1",
                     "train.params.z.lr_scale=2"};
  const Outcome outcome = run(trial);
  const double kept = 1 - 0.5 * (1 / (5 + 1e-6) + 0.1);
  EXPECT_NEAR(outcome.steps.at(0).grad_norm, 5, 1e-12);
  EXPECT_THAT(outcome.state.at("z").values, near({3 * kept, 4 * kept}));
}

}  // namespace
}  // namespace weft::test
