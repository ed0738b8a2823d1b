#include <cmath>

#include "cli/expect.hpp"

namespace weft::test {
namespace {

const char* const kSplitWeights =
    "parallel={mesh: {dp: rest, mp: 2}, data: dp, shard: {up.weight: [mp, _]}}";
// A batch of one sample has no batch statistics.
const char* const kPlainModel =
    "model=[{op: linear, name: logits, in: x, features: 3},"
    " {op: cross_entropy, name: loss, in: [logits, label], ignore_index: -100},"
    " {op: accuracy, name: accuracy, in: [logits, label], ignore_index: -100}]";

MetricsLine evaluate(const Workspace& space, int ranks, Words arguments) {
  arguments.insert(arguments.begin(), "eval");
  const CommandResult result = space.weft(arguments, ranks);
  EXPECT_TRUE(ends(result, 0));
  space.write("eval/metrics.jsonl", result.out);
  return read_metrics(space / "eval", "test").at(0);
}

TEST(CommandLine, PrintsVersionAndHelp) {
  const Workspace space;
  EXPECT_TRUE(ends(space.weft({"--version"}), 0, {"weft 0."}));
  EXPECT_TRUE(ends(space.weft({"--help"}), 0, {"predict", "Exit status"}));
  EXPECT_TRUE(ends(space.weft({"plan", "--help"}), 0, {"--ranks", "--json"}));
}

TEST(Bf16, WorksAndWarnsOnACpuWithoutItsInstructions) {
  const Workspace space;
  const std::string warning = "bf16 will be slower than f32";
  std::vector<double> losses;
  for (const std::string precision : {"f32", "bf16"}) {
    Command command = space.command(2, {"train.precision=" + precision});
    command.environment.emplace_back("DNNL_MAX_CPU_ISA=AVX2");
    const CommandResult result = run(command);
    ASSERT_TRUE(ends(result, 0));
    if (occurrences(result.out, "oneDNN") == 0) GTEST_SKIP() << "this is not the CPU back end";
    EXPECT_EQ(occurrences(result.out + result.err, warning), precision == "bf16" ? 1 : 0);
    losses.push_back(space.metrics().back()["loss"]);
    space.remove_run();
  }
  EXPECT_NE(losses[1], losses[0]);
  EXPECT_NEAR(losses[1], losses[0], 0x1p-6 * losses[0]);
}

TEST(CommandLine, BadArgumentsHaveStatusTwo) {
  const Workspace space;
  EXPECT_TRUE(ends(space.weft({}), 2, {"no command"}));
  EXPECT_TRUE(ends(space.weft({"plna"}), 2, {"did you mean 'plan'"}));
  EXPECT_TRUE(ends(space.weft({"run"}, 2), 2, {"DECK is required"}));
  EXPECT_TRUE(ends(space.weft({"run", "train.steps=1"}), 2, {"no deck"}));
  EXPECT_TRUE(ends(space.weft({"run", "absent.yaml"}), 2, {"absent.yaml"}));
  EXPECT_TRUE(ends(space.weft({"plan", "deck.yaml", "--ranks", "0"}), 2, {"--ranks"}));
  EXPECT_TRUE(
      ends(space.weft({"plan", "deck.yaml", "--ranks", "2", "--rank", "2"}), 2, {"--rank 2"}));
  EXPECT_TRUE(ends(space.weft({"export", "run"}), 2, {"--to"}));
  EXPECT_TRUE(ends(space.weft({"eval", "run"}), 2, {"no such file or run directory"}));
}

TEST(CommandLine, AnErrorOfAllRanksIsPrintedOnceAndLeavesNoRunDirectory) {
  const Workspace space;
  EXPECT_TRUE(ends(space.train(3, {"train.stepz=1"}), 2, {"did you mean 'steps'"}));
  EXPECT_TRUE(ends(space.train(2, {"data.train.x.file=absent.npy"}), 2, {"absent.npy"}));
  EXPECT_TRUE(
      ends(space.train(2, {"parallel={mesh: {dp: 2}, shard: {nothing: [dp]}}"}), 2, {"'nothing'"}));
  EXPECT_FALSE(space.has("run"));
}

TEST(CommandLine, ADeckWithoutTrainIsPlannedButNotRun) {
  const Workspace space;
  space.write("forward.yaml", "model: [{op: param, name: w, shape: [4, 4]}, {op: relu}]\n");
  EXPECT_TRUE(ends(space.weft({"plan", "forward.yaml", "--ranks", "2"}), 0));
  EXPECT_TRUE(ends(space.weft({"check", "forward.yaml"}), 0, {"forward only"}));
  EXPECT_TRUE(ends(space.weft({"run", "forward.yaml"}), 2, {"no 'train' section"}));
}

TEST(CommandLine, PlanReadsNoDataAndSavesALayoutThatRuns) {
  const Workspace space;
  const CommandResult plan =
      space.weft({"plan", "deck.yaml", kSplitWeights, "data.train.x.file=absent.npy", "--ranks",
                  "2", "--json", "--save", "saved.yaml"});
  ASSERT_TRUE(ends(plan, 0, {"\"collectives\""}));
  EXPECT_EQ(plan.out.front(), '{');
  ASSERT_TRUE(ends(space.train(2, {"saved.yaml"}), 0));
  EXPECT_EQ(space.read("run/plan.yaml"), "# Stated for 2 ranks.\n" + space.read("saved.yaml"));
  EXPECT_EQ(occurrences(space.read("saved.yaml"), "up.weight"), 1);
}

TEST(CommandLine, CheckFindsWhatARunWouldAndWritesNothing) {
  const Workspace space;
  EXPECT_TRUE(ends(space.weft({"check", "deck.yaml", kSplitWeights}), 0,
                   {"2 ranks", "train: 21 samples", "test: 21 samples", "12 steps"}));
  EXPECT_TRUE(ends(space.weft({"check", "deck.yaml", kSplitWeights, "--ranks", "3"}), 2));
  EXPECT_TRUE(ends(space.weft({"check", "deck.yaml", "train.init=absent.h5"}), 2,
                   {"absent.h5: No such file"}));
  space.set_label("test", 20, 3);
  EXPECT_TRUE(ends(space.weft({"check", "deck.yaml"}), 2, {"'label'", "sample 20"}));
  EXPECT_FALSE(space.has("run"));
}

TEST(Run, LeavesItsDeckPlanMetricsAndCheckpoints) {
  const Workspace space;
  const CommandResult result = space.train(2, {"train.eval_every=5"});
  ASSERT_TRUE(ends(result, 0, {"on 2 ranks", "step 4/12", "step 8/12", "step 12/12", "finished"}));
  EXPECT_EQ(occurrences(result.out, "/12  loss "), 3);
  EXPECT_EQ(occurrences(result.out, "ETA"), 0);

  EXPECT_EQ(space.files("run"), (Words{".lock", "checkpoints", "deck.yaml", "latest.h5",
                                       "metrics.jsonl", "plan.yaml", "tensorboard"}));
  EXPECT_EQ(space.files(), (Words{step_file(8), step_file(12)}));
  EXPECT_EQ(std::filesystem::read_symlink(space / "run/latest.h5"), "checkpoints/" + step_file(12));
  EXPECT_TRUE(
      space.read("run/metrics.jsonl").starts_with(R"({"step": 1, "split": "train", "loss": )"));
  EXPECT_EQ(steps_of(space.metrics("test")), (Steps{5, 10, 12}));

  const auto lines = space.metrics();
  ASSERT_EQ(steps_of(lines), (Steps{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}));
  EXPECT_LT(lines[0]["lr"], lines[1]["lr"]);
  EXPECT_LT(lines[11]["lr"], lines[3]["lr"]);
  EXPECT_GT(lines[0]["grad_norm"], 0);
  EXPECT_GT(lines[0]["seconds"], 0);
  EXPECT_GT(lines[11]["accuracy"], 0);
  const std::string logged = result.out.substr(result.out.find("step 8/12  loss ") + 16);
  EXPECT_NEAR(std::stod(logged), lines[7]["loss"], 1e-5);

  const std::vector<double> history = space.history();
  std::filesystem::rename(space / "run", space / "first");
  ASSERT_TRUE(ends(space.weft({"run", "first/deck.yaml", "first/plan.yaml"}, 2), 0));
  EXPECT_EQ(space.history(), history);
}

TEST(Run, ShowsAProgressBarOnATerminal) {
  const Workspace space;
  const CommandResult result =
      run({.arguments = {"-qec", "'" WEFT_PROGRAM "' run deck.yaml", "/dev/null"},
           .directory = space.path(),
           .environment = {"TERM=xterm"},
           .program = "script"});
  ASSERT_TRUE(ends(result, 0, {"100%"}));
  EXPECT_GT(occurrences(result.out, "ETA"), 1);
}

TEST(Run, EndsAtTheFirstOfStepsAndEpochs) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(1, {"train.epochs=2"}), 0, {"finished at step 6"}));
  ASSERT_TRUE(ends(space.train(1, {"train.epochs=3"}), 0, {"finished at step 9"}));
  ASSERT_TRUE(ends(space.train(1, {"train.epochs=9"}), 0, {"finished at step 12"}));
}

TEST(Run, RandomDataNeedsStepsAndIsEvaluatedOnOneBatch) {
  const Workspace space;
  const std::string sources = "={x: {random: normal}, label: {random: 3}}";
  const Words random{"data.train" + sources, "data.test" + sources};
  EXPECT_TRUE(ends(space.train(1, {random[0], "train={epochs: 1, optimizer: {kind: sgd, lr: 1}}"}),
                   2, {"needs 'steps'"}));
  ASSERT_TRUE(ends(space.train(1, random), 0));
  EXPECT_EQ(space.metrics("test").at(0)["samples"], 8);
}

TEST(Run, NeedsNoDataForAModelWithoutInputs) {
  const Workspace space;
  space.write("deck.yaml", R"(
model: [{op: param, name: w, shape: [3], init: {constant: 1}}, {op: sum, name: loss, dims: [0]}]
train: {steps: 2, optimizer: {kind: sgd, lr: 0.5}}
output: {dir: run}
)");
  ASSERT_TRUE(ends(space.train(1), 0));
  EXPECT_EQ(space.metrics().at(1)["loss"], 1.5);
}

TEST(Run, BatchesSmallerThanTheRankCountEqualOneRank) {
  for (const int samples : {9, 3}) {
    const Workspace space;
    space.write_split("train", samples);
    ASSERT_TRUE(ends(space.train(1, {kPlainModel, kF64, "train.epochs=2"}), 0));
    EXPECT_EQ(space.metrics().size(), samples == 9 ? 4U : 2U);
    const std::vector<double> serial = space.history();
    space.remove_run();
    ASSERT_TRUE(ends(space.train(4, {kPlainModel, kF64, "train.epochs=2"}), 0));
    EXPECT_LT(distance(space.history(), serial), kRounding);
  }
}

TEST(Run, LogsTheLossOfALaterPipelineStage) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(1, {kF64}), 0));
  const std::vector<double> serial = space.history();
  space.remove_run();
  const char* pipeline = "parallel={mesh: {pp: 2}, pipeline: {axis: pp, cuts: [logits]}}";
  ASSERT_TRUE(ends(space.train(2, {kF64, pipeline}), 0, {"step 12/12"}));
  EXPECT_LT(distance(space.history(), serial), kRounding);
}

TEST(Run, StartsFromTheWeightsOfAnother) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(1, {kPlainModel, "output.dir=first"}), 0));
  ASSERT_TRUE(ends(space.train(2, {kPlainModel, "train.init=first/latest.h5", "train.steps=1",
                                   "train.optimizer.lr=0"}),
                   0));
  EXPECT_NEAR(space.metrics("test").at(0)["loss"],
              read_metrics(space / "first", "test").at(0)["loss"], 1e-6);
}

TEST(Evaluation, RefusesAnEmptyTestSet) {
  const Workspace space;
  space.write_split("test", 0);
  EXPECT_TRUE(ends(space.train(2), 2, {"test_"}));
  EXPECT_FALSE(space.has("run"));
}

TEST(Evaluation, GivesTheLossOfTrainingOnTheSameBatch) {
  const Workspace space;
  const Words same{
      kPlainModel,     kF64,
      "data.batch=21", "train.eval_every=1",
      "train.steps=2", "data.test={x: {file: train_x.npy}, label: {file: train_label.npy}}"};
  ASSERT_TRUE(ends(space.train(2, same), 0));
  EXPECT_NEAR(space.metrics("test").at(0)["loss"], space.metrics().at(1)["loss"], kRounding);
}

TEST(Evaluation, CountsEverySampleOnceWithoutDropoutOrBatchStatistics) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(2, {kF64, kSplitWeights}), 0));
  const MetricsLine logged = space.metrics("test").at(0);
  EXPECT_NEAR(logged["accuracy"] * 21, std::round(logged["accuracy"] * 21), 1e-6);
  space.write("layout.yaml", "parallel: {mesh: {dp: 4}, data: dp}\n");
  const std::vector<std::pair<int, Words>> ways{
      {1, {"run", "vars.p=0"}},
      {2, {"run/latest.h5", "data.batch=21"}},
      {4, {"run", "data.batch=2", "layout.yaml"}},
      {5, {"run/checkpoints/" + step_file(12)}},
  };
  for (const auto& [ranks, arguments] : ways) {
    const MetricsLine line = evaluate(space, ranks, arguments);
    EXPECT_EQ(line.step, 12);
    EXPECT_EQ(line["samples"], 21);
    EXPECT_NEAR(line["loss"], logged["loss"], kRounding) << ranks;
    EXPECT_NEAR(line["accuracy"], logged["accuracy"], kRounding) << ranks;
  }
}

TEST(Evaluation, WeighsBatchesByTheTargetsThatCount) {
  const Workspace space;
  // All of the first batch and most of the second.
  for (int sample = 0; sample < 14; ++sample) space.set_label("test", sample, -100);
  ASSERT_TRUE(ends(space.train(1, {kPlainModel, kF64}), 0));
  const MetricsLine whole = evaluate(space, 1, {"run", "data.batch=21"});
  EXPECT_NEAR(space.metrics("test").at(0)["loss"], whole["loss"], kRounding);
  EXPECT_NEAR(space.metrics("test").at(0)["accuracy"], whole["accuracy"], kRounding);
}

}  // namespace
}  // namespace weft::test
