#include <algorithm>
#include <cerrno>
#include <csignal>
#include <map>

#include "cli/expect.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;

// The signal comes as the job logs the step before. A save or evaluation there would notice it.
Fault stop_after(int steps) { return {"write", "metrics.jsonl$", "signal", SIGUSR1, 0, steps - 2}; }

std::string checkpoint(int step) { return "run/checkpoints/" + step_file(step); }

std::map<std::string, std::string> snapshot(const Workspace& space) {
  std::map<std::string, std::string> files;
  for (const auto& entry : fs::recursive_directory_iterator(space / "run")) {
    if (entry.is_regular_file()) files[entry.path()] = read_file(entry.path());
  }
  return files;
}

// The last bytes of a checkpoint may be unused, but its middle is in the largest tensors.
void flip_a_value(const Workspace& space, const std::string& file) {
  std::string bytes = space.read(file);
  bytes[bytes.size() / 2] ^= 1;
  space.write(file, bytes);
}

TEST(Resume, IsBitExactFromMidEpochAndFromAnEpochsEnd) {
  for (const char* precision : {"train.precision=f32", "train.precision=bf16"}) {
    const Workspace space;
    const Words settings{precision, "output.checkpoint_every=100"};
    ASSERT_TRUE(ends(space.train(2, settings), 0));
    const std::vector<double> history = space.history();
    const std::string fingerprint = space.fingerprint();
    space.remove_run();

    ASSERT_TRUE(ends(space.train(2, settings, stop_after(4)), 75, {"at step 4 of 12"}));
    ASSERT_TRUE(ends(space.train(2, settings, stop_after(2)), 75, {"resuming", "at step 6 of 12"}));
    ASSERT_TRUE(ends(space.train(2, settings), 0, {"resuming"}));
    EXPECT_EQ(space.history(), history);
    EXPECT_EQ(space.fingerprint(), fingerprint);
  }
}

TEST(Resume, ContinuesOnOtherRanksAndLayouts) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(1, {kF64}), 0));
  const std::vector<double> unbroken = space.history();
  space.remove_run();

  const char* zero = "parallel={mesh: {dp: rest}, data: dp, zero: {axis: dp, stage: 3}}";
  const char* rows = "parallel={mesh: {mp: 3}, shard: {up.weight: [mp], logits.weight: [_, mp]}}";
  const char* both = "parallel={mesh: {dp: 2, mp: 3}, data: dp, shard: {logits.weight: [mp]}}";
  ASSERT_TRUE(ends(space.train(4, {kF64, zero}, stop_after(2)), 75));
  ASSERT_TRUE(ends(space.train(1, {kF64}, stop_after(2)), 75, {"at step 4 of"}));
  ASSERT_TRUE(ends(space.train(3, {kF64, rows}, stop_after(3)), 75, {"at step 7 of"}));
  ASSERT_TRUE(ends(space.train(6, {kF64, both}), 0));
  EXPECT_LT(distance(space.history(), unbroken), kRounding);
}

TEST(Resume, AFinishedRunSaysSoAndGoesOnWithMoreSteps) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(1), 0));
  const auto before = snapshot(space);
  EXPECT_TRUE(ends(space.train(2), 0, {"already finished"}));
  EXPECT_TRUE(ends(space.train(1, {"train.steps=5"}), 0, {"already finished"}));
  EXPECT_TRUE(snapshot(space) == before);

  ASSERT_TRUE(ends(space.train(1, {"train.steps=40"}), 0, {"keeps its length of 12 steps"}));
  const auto lines = space.metrics();
  ASSERT_EQ(lines.size(), 40U);
  for (int i = 12; i < 40; ++i) EXPECT_LE(lines[i]["lr"], lines[11]["lr"]);
  EXPECT_EQ(steps_of(space.metrics("test")), (Steps{12, 40}));
}

TEST(Resume, RefusesWhatCannotContinueAndTouchesNothing) {
  const Workspace space;
  const std::string sgd = "train.optimizer={kind: sgd, lr: 0.1}";
  ASSERT_TRUE(ends(space.train(1, {sgd}, stop_after(5)), 75));
  space.write(checkpoint(8) + ".partial", "cut short");
  const auto before = snapshot(space);

  EXPECT_TRUE(ends(space.train(2, {sgd, "vars.width=9"}), 2,
                   {"the model has changed", "checkpoint has 'up: ", "deck has 'up: "}));
  EXPECT_TRUE(ends(space.train(1, {sgd, "vars.p=0.5"}), 2, {"the model has changed", "0.25"}));
  EXPECT_TRUE(ends(space.train(1), 2, {"train.optimizer.kind has changed from sgd to adamw"}));
  EXPECT_TRUE(ends(space.train(1, {sgd, "train.optimizer.momentum=0.9"}), 2, {"it lacks"}));
  EXPECT_TRUE(ends(space.train(1, {sgd, "train.seed=4"}), 2, {"train.seed has changed"}));
  EXPECT_TRUE(snapshot(space) == before);

  EXPECT_TRUE(ends(space.train(1, {sgd, "train.optimizer.lr=0.2", "data.batch=7"}), 0,
                   {"lr has changed from 0.1 to 0.2", "data.batch has changed"}));
}

TEST(Resume, SurvivesAKillAtEachPhaseOfTheSecondSave) {
  const Workspace space;
  const Words settings{"output.keep=1"};
  ASSERT_TRUE(ends(space.train(2, settings), 0));
  const std::vector<double> unbroken = space.history();

  const std::string second = step_file(8);
  const std::vector<std::pair<Fault, int>> phases{
      {{"fallocate", second, "signal", SIGKILL, 0}, 4},
      {{"pwrite", second, "signal", SIGKILL, 1}, 4},
      {{"fsync", second, "signal", SIGKILL, 1}, 4},
      {{"rename", second, "signal", SIGKILL, 0}, 4},
      {{"symlink", second, "signal", SIGKILL, 0}, 8},
      {{"remove", step_file(4), "signal", SIGKILL, 0}, 8},
  };
  for (const auto& [fault, survivor] : phases) {
    SCOPED_TRACE(fault.call);
    space.remove_run();
    ASSERT_TRUE(ends(space.train(2, settings, fault), 128 + SIGKILL));
    EXPECT_TRUE(space.has("run/latest.h5"));
    const CommandResult resumed = space.train(2, settings);
    EXPECT_TRUE(ends(resumed, 0, {"resuming from " + checkpoint(survivor)}));
    EXPECT_EQ(occurrences(resumed.err, "an interrupted save"), survivor == 4 ? 1 : 0);
    EXPECT_EQ(space.history(), unbroken);
    EXPECT_EQ(space.files(), Words{step_file(12)});
  }
}

TEST(Resume, DropsLinesPastTheCheckpointAndATornOne) {
  const Workspace space;
  const Words settings{"train.eval_every=2"};
  ASSERT_TRUE(ends(space.train(1, settings), 0));
  const std::vector<double> unbroken = space.history();
  fs::remove(space / checkpoint(12));
  space.write("run/metrics.jsonl", space.read("run/metrics.jsonl") + R"({"step": 1)");
  ASSERT_TRUE(ends(space.train(1, settings), 0, {"resuming from " + checkpoint(8)}));
  EXPECT_EQ(space.history(), unbroken);
}

TEST(Resume, FallsBackPastDamageWhichThenPushesNoSoundCheckpointOut) {
  const Workspace space;
  const std::string wide = "vars.width=2000";
  ASSERT_TRUE(ends(space.train(2, {wide, "output.keep=3"}), 0));
  const auto unbroken = space.metrics();
  fs::resize_file(space / checkpoint(12), 5000);
  flip_a_value(space, checkpoint(8));

  const CommandResult resumed = space.train(2, {wide}, stop_after(2));
  ASSERT_TRUE(ends(resumed, 75, {"resuming from " + checkpoint(4), "checksum"}));
  EXPECT_EQ(occurrences(resumed.err, "skipping a damaged checkpoint"), 2);
  EXPECT_EQ(space.files(), (Words{step_file(4), step_file(6), step_file(8) + ".damaged",
                                  step_file(12) + ".damaged"}));
  EXPECT_EQ(space.metrics().back()["loss"], unbroken[5]["loss"]);
}

TEST(Resume, NeverStartsAgainOverDamagedCheckpoints) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(1), 0));
  space.write(checkpoint(12), "");
  space.write(checkpoint(8), "not a checkpoint");
  const auto before = snapshot(space);
  EXPECT_TRUE(ends(space.train(2), 2, {"every checkpoint in run is damaged"}));
  EXPECT_TRUE(snapshot(space) == before);
}

TEST(Checkpoints, AFullDiskAtTheLastSaveFailsAndSparesTheEarlierOnes) {
  const Workspace space;
  const Words settings{"output.keep=1"};
  const std::vector<std::pair<int, Fault>> faults{
      {1, {"fallocate", step_file(12), "fail", ENOSPC}},
      {2, {"fsync", step_file(12), "fail", ENOSPC, 1}},
  };
  for (const auto& [ranks, fault] : faults) {
    EXPECT_TRUE(ends(space.train(ranks, settings, fault), 1, {"No space left on device"}));
    EXPECT_EQ(space.files(), Words{step_file(8)});
    EXPECT_TRUE(ends(space.weft({"inspect", "run/latest.h5"}), 0));
  }
  EXPECT_TRUE(ends(space.train(1, settings), 0, {"resuming from " + checkpoint(8)}));
}

TEST(Checkpoints, FollowTheClockOrAreTurnedOff) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(2, {"output.checkpoint_every=0.000001s"}), 0));
  EXPECT_EQ(space.files(), (Words{step_file(11), step_file(12)}));
  space.remove_run();
  ASSERT_TRUE(ends(space.train(1, {"output.checkpoint_every=10h"}), 0));
  EXPECT_EQ(space.files(), Words{step_file(12)});
  space.remove_run();
  ASSERT_TRUE(ends(space.train(1, {"output.checkpoint_every=never"}), 0));
  EXPECT_EQ(space.files(), Words{});
  EXPECT_FALSE(space.has("run/latest.h5"));
  EXPECT_TRUE(ends(space.train(1), 0, {"starts from the beginning"}));
  EXPECT_EQ(space.metrics().size(), 12U);
}

TEST(Checkpoints, TheBestOutlivesPruningAndResumes) {
  const Workspace space;
  // With the test labels all wrong, learning makes the test metrics worse.
  for (int sample = 0; sample < 21; ++sample) space.set_label("test", sample, (sample + 1) % 3);
  for (const std::string metric : {"loss", "accuracy"}) {
    space.remove_run();
    const Words settings{"output.keep_best=" + metric, "output.keep=1", "train.eval_every=1",
                         "train.steps=20"};
    ASSERT_TRUE(ends(space.train(2, settings, stop_after(30)), 75));
    const std::int64_t stopped_at = space.metrics().back().step;
    ASSERT_TRUE(ends(space.train(1, settings), 0));

    const auto lines = space.metrics("test");
    const double sign = metric == "loss" ? 1 : -1;
    const auto best =
        std::ranges::min_element(lines, {}, [&](const auto& line) { return sign * line[metric]; });
    ASSERT_LT(best->step, stopped_at);
    EXPECT_TRUE(ends(space.weft({"eval", "run/best.h5"}), 0,
                     {"{\"step\": " + std::to_string(best->step) + ","}));
    EXPECT_EQ(space.files(), Words{step_file(20)});
  }
}

TEST(Claim, ALiveJobKeepsOthersOutAndAKilledOneDoesNot) {
  const Workspace space;
  Process first(space.command(1, {}, {"write", "metrics.jsonl", "hold", 0, 0, 5}));
  first.wait_until([&] { return space.has("held"); });
  const std::string metrics = space.read("run/metrics.jsonl");

  const Fault no_locks{"flock", ".lock", "fail", ENOLCK};
  Process second(space.command(2, {}));
  Process third(space.command(1, {}, no_locks));
  EXPECT_TRUE(ends(second.wait(), 2, {"run is in use by another job (process"}));
  EXPECT_TRUE(ends(third.wait(), 2, {"run is in use by another job (process"}));
  EXPECT_EQ(space.read("run/metrics.jsonl"), metrics);

  first.kill();
  EXPECT_TRUE(ends(space.train(1, {}, no_locks), 0, {"resuming from " + checkpoint(4)}));
}

// Where locks are local to a node, another node's job shows only by touching its file.
TEST(Claim, OneFromAnotherNodeHoldsWhileItIsRenewed) {
  const Workspace space;
  const fs::path owner = space.write("run/.owner", "process 1 on another-node\n");
  {
    Process job(space.command(1, {}));
    job.wait_until([&] {
      fs::last_write_time(owner, fs::file_time_type::clock::now());
      return !job.running();
    });
    EXPECT_TRUE(ends(job.wait(), 2, {"in use by another job (process 1 on another-node)"}));
  }
  fs::last_write_time(owner, fs::file_time_type::clock::now() - std::chrono::minutes(1));
  EXPECT_TRUE(ends(space.train(1), 0));
}

TEST(Claim, AJobThatWasTakenOverSavesNothingMore) {
  const Workspace space;
  Process job(space.command(1, {}, {"write", "metrics.jsonl", "hold", 0, 0, 5}));
  job.wait_until([&] { return space.has("held"); });
  space.write("run/.owner", "process 1 on another-node\n");
  space.write("go", "");
  EXPECT_TRUE(ends(job.wait(), 1, {"another job has taken over run"}));
  EXPECT_EQ(space.files(), Words{step_file(4)});
  EXPECT_TRUE(space.has("run/.owner"));
}

}  // namespace
}  // namespace weft::test
