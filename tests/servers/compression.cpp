// Deep gradient compression against plain loops, and against the one-rank gradient.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "scenarios/models.hpp"
#include "scenarios/plan.hpp"
#include "support/trial.hpp"
#include "weft/compile/request.hpp"
#include "weft/deck/deck.hpp"
#include "weft/ops/table.hpp"

namespace weft::test {
namespace {

using Values = std::vector<double>;

constexpr int kWorkers = 3;
constexpr int kRows = 2;  // of each worker
constexpr int kWidth = 10;
constexpr int kSent = 2;

Array noise_array(const std::string& name, int step, const Shape& shape) {
  Array array{shape, Values(volume(shape))};
  for (int i = 0; i < length(array.values); ++i) array.values[i] = noise(name, step, i);
  return array;
}

// Least squares with one weight vector, under SGD at rate 0.1, momentum 0.9, decay 0.01, clip 0.3.
struct Reference {
  bool nesterov = false;
  Values weight = noise_array("w", 0, {1, kWidth}).values;
  Values velocity = Values(Index{kWorkers} * kWidth);
  Values residual = velocity;

  Values parts(const Arrays& feed) const {
    Values all(velocity.size());
    for (int row = 0; row < kWorkers * kRows; ++row) {
      const double* x = &feed.at("x").values[Index{row} * kWidth];
      const double error =
          std::inner_product(weight.begin(), weight.end(), x, -feed.at("y").values[row]);
      for (int i = 0; i < kWidth; ++i)
        all[row / kRows * kWidth + i] += 2 * error * x[i] / (kWorkers * kRows);
    }
    return all;
  }

  // Returns the norm.
  double step(const Arrays& feed) {
    const Values gradient = parts(feed);
    const double norm =
        std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
    for (int i = 0; i < length(gradient); ++i) {
      const double g =
          gradient[i] * std::min(1.0, 0.3 / (norm + 1e-6)) + 0.01 * weight[i % kWidth] / kWorkers;
      velocity[i] = 0.9 * velocity[i] + g;
      residual[i] += nesterov ? 0.9 * velocity[i] + g : velocity[i];
    }
    for (auto row = residual.begin(); row != residual.end(); row += kWidth) {
      for (int sent = 0; sent < kSent; ++sent) {
        const auto largest =
            std::ranges::max_element(row, row + kWidth, {}, [](double v) { return std::abs(v); });
        weight[largest - row] -= 0.1 * *largest;
        *largest = velocity[largest - residual.begin()] = 0;
      }
    }
    return norm;
  }
};

TEST(Compression, IsTopKWithErrorFeedbackAndMomentumCorrection) {
  for (const bool nesterov : {false, true}) {
    Reference reference{nesterov};
    Trial trial{make_deck(kWorkers * kRows, {{"x", "10"}, {"y", "1"}}, R"(
  - {op: linear, name: fc, in: x, features: 1, bias: false}
  - {op: mse, name: loss, in: [fc, y]})"),
                kWorkers, "{compression: {sparsity: 0.8, min_elements: 1}}"};
    trial.overrides = {"train.optimizer={kind: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.01}",
                       std::string("train.optimizer.nesterov=") + (nesterov ? "true" : "false"),
                       "train.clip_norm=0.3"};
    trial.steps = 5;
    trial.state = {{"fc.weight", {{1, kWidth}, reference.weight}}};
    trial.stress.poison = true;
    for (int step = 0; step < trial.steps; ++step) {
      trial.feeds.push_back({{"x", noise_array("x", step, {Index{kWorkers} * kRows, kWidth})},
                             {"y", noise_array("y", step, {Index{kWorkers} * kRows, 1})}});
    }
    const Outcome outcome = run(trial);
    for (int step = 0; step < trial.steps; ++step)
      EXPECT_NEAR(outcome.steps[step].grad_norm, reference.step(trial.feeds[step]), 1e-12);
    const Shape rows{kWorkers, 1, kWidth};
    EXPECT_EQ(difference(outcome.state, {{"fc.weight", {{1, kWidth}, reference.weight}},
                                         {"fc.weight:momentum_buffer", {rows, reference.velocity}},
                                         {"fc.weight:residual", {rows, reference.residual}}}),
              "");
  }
}

TEST(Compression, LosesNothingOfAGradient) {
  const std::string section = "{compression: {sparsity: 0.9, min_elements: 8}";
  const std::vector<std::pair<std::string, Spread>> cases{
      {"cnn", {3, section + "}"}},
      {"gpt", {1, section + "}"}},
      {"gpt", {5, section + ", micro_batches: 2}"}},
      {"bags", {2, section + "}"}}};
  for (const auto& [name, spread] : cases) {
    const Trial trial{model(name), spread.ranks, spread.parallel, {"train.optimizer.lr=1"}, 1};
    Outcome outcome = run(trial);
    int compressed = 0;
    for (auto& [parameter, weight] : outcome.state) {
      const auto residual = outcome.state.find(parameter + ":residual");
      if (residual == outcome.state.end()) continue;
      const Values& owed = residual->second.values;
      compressed += std::ranges::count(owed, 0.0) < length(owed) ? 1 : 0;
      for (std::size_t i = 0; i < owed.size(); ++i)
        weight.values[i % weight.values.size()] -= owed[i];
    }
    EXPECT_GT(compressed, 0) << name;
    EXPECT_EQ(difference(outcome.state, run(serial(trial)).state), "") << name;
  }
}

TEST(Compression, ThatSendsEverythingLeavesAdamAndAdagradAsTheyAre) {
  for (const std::string kind : {"adam", "adamw", "adagrad"}) {
    const Trial trial{model("mlp"),
                      3,
                      "{compression: {sparsity: 1e-9, min_elements: 1}}",
                      {"train.optimizer={lr: 0.01, weight_decay: 0.1, kind: " + kind + "}"},
                      3};
    EXPECT_EQ(difference(run(trial).state, run(serial(trial)).state), "") << kind;
  }
}

TEST(Compression, ClimbsItsRampInEqualStages) {
  const OpTable ops = ops::builtin_table();
  const Deck deck =
      parse_deck(model("mlp"), "deck.yaml", {"parallel.compression={sparsity: 0.9, ramp: 8}"}, ops);
  std::vector<int> stages;
  for (int step = 1; step <= 10; ++step) stages.push_back(ramp_at(deck, step));
  EXPECT_THAT(stages, testing::ElementsAre(4, 4, 3, 3, 2, 2, 1, 1, 0, 0));
}

TEST(Compression, SendsAHundredTimesFewerBytes) {
  const std::string deck = make_deck(64, {{"x", "784"}, {"y", "", 10}}, R"(
  - {op: linear, in: x, features: 256}
  - {op: relu}
  - {op: linear, name: logits, features: 10}
  - {op: cross_entropy, name: loss, in: [logits, y]})");
  const Plan dense = plan({deck, 4, on_mesh("dp: 4"), {"train.precision=f32"}});
  const Plan sparse = plan({deck, 4, "{compression: 0.999}", {"train.precision=f32"}});
  // 201 and 3 elements of the two weights, each with its place.
  EXPECT_EQ(sparse.bytes({"all_gather"}), 204 * 8);
  EXPECT_EQ(sparse.count({"all_gather"}), 2);
  EXPECT_LT(100 * sparse.bytes({}), dense.bytes({}));
}

}  // namespace
}  // namespace weft::test
