#include <cerrno>
#include <cmath>
#include <csignal>
#include <ctime>

#include "cli/expect.hpp"

namespace weft::test {
namespace {

const char* const kEndless = "train.steps=1e9";
const char* const kRareSaves = "output.checkpoint_every=10h";

// The job left a checkpoint of the last step that it logged.
testing::AssertionResult stopped_by(const Workspace& space, const CommandResult& result,
                                    const std::string& reason) {
  const auto steps = static_cast<int>(space.metrics().size());
  if (space.files().empty() || space.files().back() != step_file(steps)) {
    return testing::AssertionFailure() << "no checkpoint of step " << steps << "\n" << result.err;
  }
  return ends(result, 75, {"stopped by " + reason + " at step " + std::to_string(steps) + " of"});
}

TEST(Stop, ASignalToOneRankAtAnyMomentStopsAllResumably) {
  const Workspace space;
  const Words settings{"train.eval_every=6"};
  ASSERT_TRUE(ends(space.train(3, settings), 0));
  const std::vector<double> unbroken = space.history();
  space.remove_run();

  const Fault start_up{"pread", "train_x.npy", "signal", SIGTERM, 2};
  EXPECT_TRUE(stopped_by(space, space.train(3, settings, start_up), "SIGTERM"));
  EXPECT_EQ(space.files(), Words{step_file(0)});

  const Fault save{"fsync", step_file(4), "signal", SIGINT, 1};
  EXPECT_TRUE(stopped_by(space, space.train(3, settings, save), "SIGINT"));
  EXPECT_EQ(space.metrics().size(), 4U);

  const Fault evaluation{"pread", "test_x.npy", "signal", SIGUSR1, 1, 0, kStarted};
  std::filesystem::remove(space / kStarted);
  EXPECT_TRUE(stopped_by(space, space.train(3, settings, evaluation), "SIGUSR1"));
  EXPECT_EQ(space.metrics().size(), 6U);
  EXPECT_EQ(space.metrics("test").size(), 0U);

  ASSERT_TRUE(ends(space.train(3, settings), 0));
  EXPECT_EQ(space.history(), unbroken);
}

TEST(Stop, AnInterruptedFinalEvaluationIsMadeUpFor) {
  const Workspace space;
  const Fault evaluation{"pread", "test_x.npy", "signal", SIGUSR1, 0, 0, kStarted};
  EXPECT_TRUE(ends(space.train(1, {}, evaluation), 75, {"at step 12 of 12"}));
  EXPECT_TRUE(ends(space.train(1), 0, {"test at step 12"}));
  EXPECT_EQ(steps_of(space.metrics("test")), Steps{12});
}

TEST(Stop, TheLauncherPassesSigusr1On) {
  const Workspace space;
  Process job(space.command(2, {kEndless, kRareSaves}));
  job.wait_until([&] { return space.has(kStarted); });
  job.signal(SIGUSR1);
  EXPECT_TRUE(stopped_by(space, job.wait(), "SIGUSR1"));
}

TEST(Stop, AStopFileIsObeyedAndRemoved) {
  const Workspace space;
  Process job(space.command(2, {kEndless, kRareSaves}));
  job.wait_until([&] { return space.has(kStarted); });
  space.write("run/STOP", "");
  EXPECT_TRUE(stopped_by(space, job.wait(), "the STOP file"));
  EXPECT_FALSE(space.has("run/STOP"));
}

TEST(Stop, TheTimeLimitComesFromTheDeckOrElseFromSlurm) {
  const Workspace space;
  EXPECT_TRUE(stopped_by(space, space.train(2, {kEndless, kRareSaves, "output.time_limit=1s"}),
                         "the time limit"));
  space.remove_run();

  const auto ending_in = [&](int seconds, const Words& overrides) {
    Command command = space.command(1, overrides);
    command.environment = {"SLURM_JOB_END_TIME=" + std::to_string(std::time(nullptr) + seconds)};
    return run(command);
  };
  EXPECT_TRUE(stopped_by(space, ending_in(5, {}), "the time limit"));
  EXPECT_EQ(space.metrics().size(), 1U);
  EXPECT_TRUE(ends(ending_in(5, {"output.time_limit=1h"}), 0));
  EXPECT_TRUE(ends(ending_in(3600, {"train.steps=16"}), 0, {"finished at step 16"}));
}

TEST(Stop, WithoutCheckpointsItIsAFailure) {
  const Workspace space;
  space.write("run/STOP", "");
  EXPECT_TRUE(ends(space.train(2, {"output.checkpoint_every=never"}), 1,
                   {"the STOP file", "no checkpoint", "'never'"}));
}

TEST(Failure, InfinityOnOneRankStopsAllBeforeTheUpdate) {
  const Workspace space;
  // Scaling takes this feature, which only the last rank reads, past the range of f32.
  space.set_feature("train", 15, 3e38F);
  const Words settings{"data.shuffle=false", "output.checkpoint_every=1",
                       "model=[{op: mul, in: [x, 100]}, {op: linear, name: logits, features: 3},"
                       " {op: cross_entropy, name: loss, in: [logits, label]}]",
                       "train.metrics=[]"};
  ASSERT_TRUE(ends(space.train(3, settings), 1, {"step 2 is not finite"}));
  const auto lines = space.metrics();
  ASSERT_EQ(steps_of(lines), (Steps{1, 2}));
  EXPECT_TRUE(std::isnan(lines[1]["grad_norm"]));
  EXPECT_EQ(space.files(), Words{step_file(1)});

  space.set_feature("train", 15, 0);
  ASSERT_TRUE(ends(space.train(1, settings), 0, {"resuming"}));
  EXPECT_EQ(space.metrics().size(), 12U);
  EXPECT_TRUE(std::isfinite(space.metrics("test").at(0)["loss"]));
}

TEST(Failure, ABadLabelNamesTheInputSampleValueAndRank) {
  const Workspace space;
  space.set_label("train", 15, 77);
  EXPECT_TRUE(ends(space.train(3, {"data.shuffle=false", "output.checkpoint_every=1"}), 2,
                   {"'label'", "sample 15", " 77", "on rank 2"}));
  EXPECT_EQ(steps_of(space.metrics()), Steps{1});
  EXPECT_EQ(space.files(), Words{step_file(1)});
}

TEST(Failure, AFileThatOneRankCannotReadNamesTheRank) {
  const Workspace space;
  EXPECT_TRUE(ends(space.train(3, {}, {"pread", "train_x.npy", "fail", ESTALE, 1}), 2,
                   {"train_x.npy", "on rank 1"}));
}

TEST(Failure, AFailedAllocationOnOneRankNamesTheRank) {
  if (!kCanStarve) GTEST_SKIP();
  const Workspace space;
  const Words large{"vars.width=2e6", "data.batch=21", "train.steps=1"};
  EXPECT_TRUE(ends(space.train(2, large, {"pread", "train_x.npy", "starve", 256, 1}), 1,
                   {"rank 1: cannot allocate"}));
}

// Here the other ranks have gone ahead into the save, and only an abort gets them out.
TEST(Failure, RunningOutOfMemoryInMidRunEndsTheJob) {
  if (!kCanStarve) GTEST_SKIP();
  const Workspace space;
  Command command = space.command(3, {}, {"write", "metrics.jsonl", "starve", 0, 0, 3});
  command.environment.emplace_back("MALLOC_ARENA_MAX=1");
  EXPECT_TRUE(ends(run(command), 1, {"rank 0: out of memory"}));
}

TEST(Failure, AFailedWriteOfTheMetricsEndsTheJob) {
  const Workspace space;
  EXPECT_TRUE(ends(space.train(2, {}, {"write", "metrics.jsonl", "fail", ENOSPC, 0, 7}), 1,
                   {"metrics.jsonl: No space left on device"}));
  EXPECT_EQ(space.files(), Words{step_file(4)});
}

// The three jobs spend their time waiting, so they share it.
TEST(Watchdog, NamesTheLateRankAndTheOperation) {
  const Words settings{"output.stall_limit=5s"};
  const Workspace reading;
  const Workspace saving;
  const Workspace frozen;
  Process reader(reading.command(2, settings, {"pread", "train_x.npy", "hang", 0, 1, 0, kStarted}));
  Process saver(saving.command(2, settings, {"fsync", step_file(4), "hang", 0, 1}));
  Process sleeper(frozen.command(2, settings, {"write", "metrics.jsonl", "signal", SIGSTOP}));

  EXPECT_TRUE(ends(reader.wait(), 1,
                   {"stalled", "rank 1 is late, stuck in 'reading data'", "rank 0 is waiting in"}));
  EXPECT_TRUE(ends(saver.wait(), 1,
                   {"rank 1 is late, stuck in 'saving a checkpoint'",
                    "rank 0 is waiting in 'saving a checkpoint'"}));
  EXPECT_TRUE(
      ends(sleeper.wait(), 1, {"rank 0 is late, with no sign of life", "rank 1 is waiting in"}));
  EXPECT_TRUE(ends(saving.train(1), 0, {"an interrupted save"}));
}

}  // namespace
}  // namespace weft::test
