// Draws are numbered, and each depends on its number alone. WEFT_FIRST_DRAW and WEFT_DRAWS choose
// others than the default ones, to search further or to repeat a failure.

#include <gtest/gtest.h>
#include <mpi.h>

#include <cstdlib>
#include <string>

#include "property/random_layout.hpp"
#include "support/trial.hpp"

namespace weft::test {
namespace {

constexpr int kMostRanks = 6;

int from_environment(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text == nullptr ? fallback : std::stoi(text);
}

std::string random_servers(Dice& dice, const RandomModel& model, int ranks) {
  const int micro_batches = model.mixes_samples ? 1 : dice.between(1, 2);
  return "{servers: " + std::to_string(dice.between(1, ranks - 1)) +
         ", micro_batches: " + std::to_string(micro_batches) + "}";
}

void expect_one_result(RandomModel (*draw_model)(Dice&), int usual_draws,
                       std::string (*draw_layout)(Dice&, const RandomModel&, int) = random_layout) {
  int rank = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  const int first = from_environment("WEFT_FIRST_DRAW", 0);
  const int draws = from_environment("WEFT_DRAWS", usual_draws);
  for (int draw = first; draw < first + draws; ++draw) {
    Dice dice(draw);
    const RandomModel model = draw_model(dice);
    Trial trial{.deck = model.deck, .ranks = dice.between(2, kMostRanks)};
    trial.parallel = draw_layout(dice, model, trial.ranks);
    // The second step is a smaller last batch, and so another program over the same state.
    trial.batches = {model.batch, dice.between(1, static_cast<int>(model.batch))};
    trial.gradients = dice.percent(70);
    trial.evaluate = {"loss"};
    trial.stress.poison = true;
    const testing::AssertionResult result = equals_serial(trial);
    // All ranks have the same verdict, and one report of it is enough.
    EXPECT_TRUE(result || rank != 0) << "draw " << draw << result.message() << model.deck;
  }
}

TEST(Property, RandomModelsAndLayoutsGiveTheGradientsOfOneRank) {
  expect_one_result(random_model, 300);
}

TEST(Property, SoDoSequencesAndControlFlow) { expect_one_result(random_program, 100); }

TEST(Property, SoDoSynchronousServers) {
  expect_one_result(random_model, 20, random_servers);
  expect_one_result(random_program, 20, random_servers);
}

}  // namespace
}  // namespace weft::test
