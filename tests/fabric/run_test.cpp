// The whole program on the double, against the CPU build. The kernels are the same, so on up to two
// ranks, where a sum has one order, so are the bits.

#include <csignal>

#include "cli/expect.hpp"

namespace weft::test {
namespace {

// Neither a save nor an evaluation comes between these steps.
const Words kUnbroken{"output.checkpoint_every=10h"};

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Command on_double(Command command, const Words& environment = {}) {
  command.program = WEFT_DOUBLE_PROGRAM;
  command.environment = command.environment + environment + Words{"DOUBLE_TALLY=1"};
  return command;
}

// Runs the deck on the CPU and on the double, and returns the second result.
CommandResult run_both(int ranks, const Words& settings, const Words& environment = {}) {
  const Workspace space;
  EXPECT_TRUE(ends(space.train(ranks, kUnbroken + settings), 0));
  const std::vector<double> expected = space.history();
  const std::string state = space.fingerprint();
  space.remove_run();
  CommandResult result = run(on_double(space.command(ranks, kUnbroken + settings), environment));
  EXPECT_EQ(space.history(), expected);
  EXPECT_EQ(space.fingerprint(), state);
  return result;
}

// Of 12 steps, the first runs alone and the last has none behind it.
TEST(Gpu, TheNextStepIsQueuedWhileTheHostWaitsForOne) {
  EXPECT_TRUE(
      ends(run_both(2, {}), 0,
           {"rank 0: ", "rank 1: ", "UUID GPU-1", "replays=0 ", "waits_with_backlog=10\n"}));
}

// Each of the two batch sizes runs once before it is recorded.
TEST(Gpu, ReplayedStepsDrawTheirOwnMasksAndRates) {
  EXPECT_TRUE(
      ends(run_both(2, {"train.cuda_graph=true", "train.eval_every=5"}), 0, {"replays=10 "}));
  const Words pipeline{"parallel={mesh: {pp: 2}, pipeline: {axis: pp}, micro_batches: 2}"};
  EXPECT_TRUE(ends(run_both(2, pipeline + Words{"train.cuda_graph=true"}), 0, {"replays=10 "}));
}

TEST(Gpu, RanksThatShareOneGoThroughTheHostAndSaySo) {
  EXPECT_TRUE(ends(
      run_both(2, {"train.cuda_graph=true", "parallel={stream: compute}"}, {"DOUBLE_GPUS=1"}), 0,
      {"ranks 0 and 1 share a GPU", "train.cuda_graph does not apply",
       "parallel.stream does not apply", "replays=0 "}));
}

TEST(Gpu, AProfileWaitsForEachOpAndSaysSo) {
  EXPECT_TRUE(ends(run_both(2, {"output.profile=true", "train.cuda_graph=true"}), 0,
                   {"waits for the GPU after each op", "does not apply with output.profile",
                    "replays=0 ", "waits_with_backlog=0\n", "mean of 11 steps"}));
  const Words pipeline{
      "output.profile=true",
      "parallel={mesh: {pp: 2}, pipeline: {axis: pp}, micro_batches: 2, stream: compute}"};
  EXPECT_TRUE(ends(run_both(2, pipeline), 0, {"mean of 11 steps"}));
  EXPECT_TRUE(
      ends(run_both(2, {"output.profile=true"}, {"DOUBLE_GPUS=1"}), 0, {"mean of 11 steps"}));
}

TEST(Gpu, ItsSettingsAreReportedOnTheCpu) {
  const Workspace space;
  EXPECT_TRUE(ends(
      space.train(1, {"train.tf32=true", "train.cuda_graph=true", "parallel={stream: compute}"}), 0,
      {"train.tf32 does not apply without a GPU", "train.cuda_graph does not apply without a GPU",
       "parallel.stream does not apply without a GPU"}));
  EXPECT_EQ(occurrences(space.read("run/plan.yaml"), "stream: compute"), 1);
}

TEST(Gpu, AStopWithAStepInFlightSavesThatStepAndResumesExactly) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(2, kUnbroken), 0));
  const std::vector<double> unbroken = space.history();
  space.remove_run();
  // The signal comes as step 4 is logged. The ranks agree on it after step 5, with 6 under way.
  const Fault signal{"write", "metrics.jsonl", "signal", SIGUSR1, 0, 3};
  EXPECT_TRUE(ends(run(on_double(space.command(2, kUnbroken, signal))), 75, {"at step 6 of"}));
  EXPECT_EQ(space.files(), Words{step_file(6)});
  EXPECT_TRUE(ends(run(on_double(space.command(2, kUnbroken))), 0));
  EXPECT_EQ(space.history(), unbroken);
}

// Sample 20 is in the third batch, which is launched before the second has ended.
TEST(Gpu, AStepInFlightIsNeitherLoggedNorSavedAfterAFailure) {
  const Workspace space;
  const Words settings = kUnbroken + Words{"data.shuffle=false"};
  space.set_label("train", 20, 77);
  EXPECT_TRUE(ends(run(on_double(space.command(2, settings))), 2, {"sample 20", "on rank 1"}));
  EXPECT_EQ(steps_of(space.metrics()), (Steps{1, 2}));
  EXPECT_EQ(space.files(), Words{});

  space.remove_run();
  space.set_label("train", 20, 0);
  space.set_feature("train", 20, 3e38F);
  const Words overflow{
      "model=[{op: mul, in: [x, 100]}, {op: linear, name: logits, features: 3},"
      " {op: cross_entropy, name: loss, in: [logits, label]}]",
      "train.metrics=[]"};
  EXPECT_TRUE(
      ends(run(on_double(space.command(2, settings + overflow))), 1, {"step 3 is not finite"}));
  EXPECT_EQ(steps_of(space.metrics()), (Steps{1, 2, 3}));
  EXPECT_EQ(space.files(), Words{});
}

TEST(Gpu, ARankThatIsHeldUpInALaunchIsNotBlamedForAStall) {
  const Workspace space;
  const Fault hang{"pread", "train_x.npy", "hang", 0, 1, 0, kStarted};
  EXPECT_TRUE(ends(run(on_double(space.command(2, {"output.stall_limit=5s"}, hang))), 1,
                   {"rank 1 is late, stuck in 'reading data'", "rank 0 is waiting in"}));
}

TEST(Gpu, TooLittleMemoryNamesItsUseAndARemedy) {
  if (!kCanStarve) GTEST_SKIP();
  const Workspace space;
  const Words large{"vars.width=2e6", "data.batch=21", "train.steps=1"};
  EXPECT_TRUE(
      ends(run(on_double(space.command(2, large, {"pread", "train_x.npy", "starve", 256, 1}))), 1,
           {"rank 1: out of memory", "the values of a step", "parallel.micro_batches"}));
}

TEST(Gpu, ANetworkFaultEndsTheJobThatWaitsForAStep) {
  const Workspace space;
  const Command command = space.command(2, {"output.stall_limit=never"});
  EXPECT_TRUE(ends(run(on_double(command, {"DOUBLE_FAULT_FILE=run/latest.h5"})), 1,
                   {"rank 0: NCCL has failed: network error"}));
  EXPECT_EQ(space.metrics().size(), 4U);
}

TEST(Gpu, ANetworkFaultReachesTheWatchdogWhileTheRankIsHeldUp) {
  const Workspace space;
  const Command command = space.command(2, kUnbroken, {"write", "metrics.jsonl", "hold", 0, 0, 3});
  EXPECT_TRUE(ends(run(on_double(command, {"DOUBLE_FAULT_FILE=held"})), 1,
                   {"rank 0: NCCL has failed: network error"}));
}

}  // namespace
}  // namespace weft::test
