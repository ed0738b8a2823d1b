// Whole runs with asynchronous servers and with compression.

#include <gmock/gmock.h>

#include <cmath>
#include <csignal>

#include "cli/expect.hpp"
#include "scenarios/models.hpp"

namespace weft::test {
namespace {

const char* const kEndless = "train.steps=1e9";
const char* const kRareSaves = "output.checkpoint_every=10h";
const char* const kMomentum = "train.optimizer={kind: sgd, lr: 0.05, momentum: 0.9}";
const char* const kCompression = "parallel.compression={sparsity: 0.8, ramp: 4, min_elements: 8}";
const Words kModes{"async", "hogwild", "dc_asgd"};

std::string servers(int ranks, const std::string& mode, const std::string& more = "") {
  return "parallel.servers={ranks: " + std::to_string(ranks) + ", mode: " + mode +
         (more.empty() ? "" : ", " + more) + "}";
}

std::vector<double> column(const Workspace& space, const std::string& name,
                           const std::string& split = "train") {
  std::vector<double> values;
  for (const MetricsLine& line : space.metrics(split)) values.push_back(line[name]);
  return values;
}

// What any mode logs.
std::vector<double> results(const Workspace& space) {
  std::vector<double> values = column(space, "loss", "test");
  for (const MetricsLine& line : space.metrics())
    values.insert(values.end(), {line["loss"], line["grad_norm"], line["lr"]});
  return values;
}

std::vector<double> results_of_new_run(const Workspace& space, int ranks, const Words& settings) {
  space.remove_run();
  EXPECT_TRUE(ends(space.train(ranks, settings), 0));
  return results(space);
}

bool logs_each_step_once(const Workspace& space) {
  const Steps steps = steps_of(space.metrics());
  for (std::size_t i = 0; i < steps.size(); ++i) {
    if (steps[i] != static_cast<std::int64_t>(i) + 1) return false;
  }
  return !steps.empty();
}

testing::AssertionResult stopped_by(const Workspace& space, const CommandResult& result,
                                    const std::string& reason) {
  const auto steps = static_cast<int>(space.metrics().size());
  if (!logs_each_step_once(space) || !space.has("run/checkpoints/" + step_file(steps)))
    return testing::AssertionFailure() << "no checkpoint of step " << steps << "\n" << result.err;
  return ends(result, 75, {"stopped by " + reason});
}

// Stops an endless run once a line of its log has shown something.
void run_until(const Workspace& space, int ranks, Words settings, const std::string& text) {
  settings.insert(settings.end(), {kEndless, kRareSaves});
  Process job(space.command(ranks, settings));
  job.wait_until([&] {
    return space.has("run/metrics.jsonl") && occurrences(space.read("run/metrics.jsonl"), text) > 0;
  });
  space.write("run/STOP", "");
  EXPECT_TRUE(stopped_by(space, job.wait(), "the STOP file"));
}

TEST(Asynchronous, WithNoStalenessEveryModeEqualsSerialAndResumesInAnother) {
  const Workspace space;
  const Words common{kF64, "train.eval_every=5", "train.clip_norm=0.5", "train.schedule.steps=20"};
  const auto with = [&](const Words& more) {
    Words settings = common;
    settings.insert(settings.end(), more.begin(), more.end());
    return settings;
  };
  const std::vector<double> serial = results_of_new_run(space, 1, with({"train.steps=25"}));
  space.remove_run();
  const std::string fresh = "max_staleness: 0";
  ASSERT_TRUE(ends(space.train(3, with({"train.steps=5", servers(1, "async", fresh)})), 0));
  ASSERT_TRUE(ends(space.train(4, with({"train.steps=10", servers(2, "hogwild", fresh)})), 0));
  ASSERT_TRUE(ends(space.train(3, with({"train.steps=15", servers(1, "sync")})), 0));
  ASSERT_TRUE(ends(space.train(5, with({"train.steps=20", servers(3, "dc_asgd", fresh)})), 0));
  ASSERT_TRUE(ends(space.train(1, with({"train.steps=25"})), 0, {"resuming"}));
  EXPECT_LT(distance(results(space), serial), kRounding);
}

TEST(Asynchronous, WithNoStalenessSparseTablesEqualSerial) {
  const Workspace space;
  space.write("deck.yaml", model("bags") + "\noutput: {dir: run}\n");
  const std::string adam = "train.optimizer.kind=adam";
  // Two servers share the table's rows, and five its features.
  const std::vector<double> serial = results_of_new_run(space, 1, {adam});
  for (const auto& [count, mode] : {std::pair(2, "hogwild"), {2, "dc_asgd"}, {5, "async"}}) {
    const Words settings{adam, servers(count, mode, "max_staleness: 0")};
    EXPECT_LT(distance(results_of_new_run(space, count + 2, settings), serial), kRounding) << mode;
  }
}

TEST(Asynchronous, WithNoStalenessControlFlowAndUnusedLayersEqualSerial) {
  const Workspace space;
  std::string deck = model("control") + "\noutput: {dir: run}\n";
  deck.insert(deck.find("  - {op: mse"), "  - {op: linear, features: 3}\n  - {op: tanh}\n");
  space.write("deck.yaml", deck);
  const std::string data =
      "data.train={x: {random: normal}, rounds: {random: 4}, side: {random: normal},"
      " y: {random: normal}}";
  const std::vector<double> serial = results_of_new_run(space, 1, {data});
  const Words settings{data, servers(1, "async", "max_staleness: 0"),
                       "parallel.recompute=[routed]"};
  EXPECT_LT(distance(results_of_new_run(space, 3, settings), serial), kRounding);
}

// The loss is a weight that each update raises by 1, so it tells how many a worker has seen.
TEST(Asynchronous, AppliesEveryGradientOnceAndWithinTheBound) {
  const Workspace space;
  const Words counter{
      "model=[{op: param, name: w, shape: [], init: {constant: 0}}, {op: mul, in: [x, 0]},"
      " {op: sum, name: zero}, {op: sub, name: loss, in: [zero, w]}]",
      "train={steps: 300, optimizer: {kind: sgd, lr: 1}}", kRareSaves};
  Words bounded = counter;
  bounded.push_back(servers(2, "async", "max_staleness: 1"));
  ASSERT_TRUE(ends(space.train(5, bounded), 0));
  EXPECT_TRUE(logs_each_step_once(space));
  EXPECT_EQ(column(space, "loss", "test"), std::vector<double>{-300});
  for (const MetricsLine& line : space.metrics()) {
    EXPECT_LE(line["staleness"], 1);
    EXPECT_LE(std::abs(static_cast<double>(line.step - 1) + line["loss"]), 1) << line.step;
  }

  space.remove_run();
  Words unbounded = counter;
  unbounded.push_back(servers(1, "async"));
  run_until(space, 4, unbounded, "\"staleness\": 2");
}

TEST(Asynchronous, HogwildUpdatesOverlap) {
  const Workspace space;
  run_until(space, 4, {servers(1, "hogwild"), "vars.width=50000"}, "\"overlaps\": 1");
}

TEST(Asynchronous, EveryModeAndCompressionConverge) {
  const Workspace space;
  space.write_split("train", 240);
  Words layouts{"parallel.compression={sparsity: 0.9, ramp: 40, min_elements: 8}"};
  for (const std::string& mode : kModes) layouts.push_back(servers(1, mode, "max_staleness: 4"));
  const auto final_loss = [&](int ranks, const std::string& layout) {
    return results_of_new_run(
               space, ranks,
               {"train.optimizer={kind: sgd, lr: 0.02, momentum: 0.5}", "vars.p=0", "data.batch=24",
                "train.steps=400", kRareSaves, layout,
                "data.test={x: {file: train_x.npy}, label: {file: train_label.npy}}"})
        .at(0);
  };
  const double serial = final_loss(1, "parallel=auto");
  ASSERT_LT(serial, 0.7 * std::log(3));
  for (const std::string& layout : layouts)
    EXPECT_LT(final_loss(4, layout), 1.05 * serial) << layout;
}

TEST(Asynchronous, StopsForASignalToAnyRankAndForTheTimeLimit) {
  const Workspace space;
  // A worker, the server that deals out the steps, and the other one.
  for (const int rank : {1, 2, 3}) {
    const std::size_t before = rank == 1 ? 0 : space.read("run/metrics.jsonl").size();
    Process job(space.command(4, {kEndless, kRareSaves, servers(2, kModes[rank - 1])}));
    job.wait_until([&] {
      return space.has("run/metrics.jsonl") && space.read("run/metrics.jsonl").size() > before;
    });
    job.signal_rank(rank, SIGUSR1);
    EXPECT_TRUE(stopped_by(space, job.wait(), "SIGUSR1")) << rank;
  }
  space.remove_run();
  const Words limited{kEndless, "output.checkpoint_every=0.001s", "output.time_limit=2s",
                      servers(1, "hogwild")};
  EXPECT_TRUE(stopped_by(space, space.train(3, limited), "the time limit"));
}

TEST(Asynchronous, AnErrorOnOneRankEndsAll) {
  const Workspace space;
  const Fault full{"write", "metrics.jsonl", "fail", ENOSPC, 0, 2};
  EXPECT_TRUE(ends(space.train(3, {kEndless, kRareSaves, servers(1, "dc_asgd")}, full), 1,
                   {"No space left on device"}));
  space.remove_run();
  space.set_label("train", 15, 77);
  EXPECT_TRUE(ends(space.train(4, {"data.shuffle=false", servers(2, "hogwild")}), 2,
                   {"'label'", "sample 15", "on rank"}));
  EXPECT_EQ(steps_of(space.metrics()), Steps{1});
  EXPECT_EQ(space.files(), Words{});
}

TEST(AsynchronousAndCompressed, AStepThatIsNotFiniteEndsAllAndIsNotSaved) {
  const Workspace space;
  space.set_feature("train", 15, 3e38F);
  for (const std::string& layout : {servers(1, "async"), std::string(kCompression)}) {
    space.remove_run();
    const Words settings{"data.shuffle=false",
                         "model=[{op: mul, in: [x, 100]}, {op: linear, name: logits, features: 3},"
                         " {op: cross_entropy, name: loss, in: [logits, label]}]",
                         "train.metrics=[]", layout};
    EXPECT_TRUE(ends(space.train(3, settings), 1, {"step 2 is not finite"}));
    EXPECT_EQ(steps_of(space.metrics()), (Steps{1, 2}));
    EXPECT_EQ(space.files(), Words{});
  }
}

TEST(Asynchronous, RefusesWhatItCannotRun) {
  const Workspace space;
  const std::string mode = servers(1, "async");
  EXPECT_TRUE(ends(space.train(2, {mode, "output.profile=true"}), 2, {"with output.profile"}));
  const std::string tied =
      "model=[{op: embedding, name: e, in: label, rows: 3, features: 5, sparse: true},"
      " {op: linear, name: logits, features: 3, tie: e.weight},"
      " {op: cross_entropy, name: loss, in: [logits, label]}]";
  EXPECT_TRUE(ends(space.weft({"check", "deck.yaml", mode, tied, "train.metrics=[]",
                               "train.params={e.weight: {frozen: true}}"}),
                   2, {"layer 'logits' reads all of it"}));
}

TEST(Compressed, AResumedRunEqualsAnUnbrokenOne) {
  const Workspace space;
  const Words settings{kMomentum, kCompression, "train.schedule.steps=12"};
  const std::vector<double> unbroken = results_of_new_run(space, 3, settings);
  const std::vector<double> losses = column(space, "loss");
  space.remove_run();
  Words short_run = settings;
  short_run.emplace_back("train.steps=3");
  ASSERT_TRUE(ends(space.train(3, short_run), 0));
  ASSERT_TRUE(ends(space.train(3, settings), 0, {"resuming"}));
  EXPECT_EQ(column(space, "loss"), losses);
  EXPECT_EQ(column(space, "loss", "test").back(), unbroken[0]);
}

// Every step's gradient is (1, ..., 1), so that under plain SGD at rate 1 the loss, which is the
// sum of the weights, falls by all that is sent.
TEST(Compressed, FollowsItsRampAndKeepsWhatIsOwedOnOtherWorkers) {
  const Workspace space;
  const Words sum{
      "model=[{op: param, name: w, shape: [1, 32], init: {constant: 0}},"
      " {op: sum, in: x, dims: [1], keep: true}, {op: mul, name: zero, in: [sum_0, 0]},"
      " {op: add, in: [zero, w]}, {op: mean}, {op: mul, name: loss, in: [mean_0, 32]}]",
      "train={precision: f64, optimizer: {kind: sgd, lr: 1}}"};
  const auto train = [&](int ranks, int steps, const std::string& layout, const Words& messages) {
    Words settings = sum;
    settings.insert(settings.end(), {"train.steps=" + std::to_string(steps), layout});
    EXPECT_TRUE(ends(space.train(ranks, settings), 0, messages));
    return column(space, "loss", "test").back();
  };
  // Steps 2 and 3 of the ramp send 8 and 4 elements, each of which is owed 1 and then 2.
  const std::string ramp = "parallel.compression={sparsity: 31 / 32, ramp: 4, min_elements: 1}";
  EXPECT_NEAR(train(1, 1, "parallel=auto", {}), -32, 1e-9);
  EXPECT_NEAR(train(2, 3, ramp, {"residuals of 0"}), -32 - 8 * 1 - 4 * 2, 1e-9);
  const std::string all = "parallel.compression={sparsity: 1e-9, min_elements: 1}";
  EXPECT_NEAR(train(3, 4, all, {"residuals of 2 workers are shared out among 3"}), -4 * 32, 1e-9);
  EXPECT_NEAR(train(2, 5, servers(1, "async"), {"are dropped"}), -5 * 32, 1e-9);
}

// A step that sends everything shows the momentum that it started with.
TEST(Compressed, TakesOverTheMomentumOfAPlainRun) {
  const Workspace space;
  const auto loss_after = [&](int ranks, int steps, const std::string& layout) {
    EXPECT_TRUE(ends(space.train(ranks, {kF64, kMomentum, "train.schedule.steps=12", layout,
                                         "train.steps=" + std::to_string(steps)}),
                     0));
    return column(space, "loss", "test").back();
  };
  const double serial = loss_after(1, 4, "parallel=auto");
  space.remove_run();
  loss_after(1, 3, "parallel=auto");
  EXPECT_NEAR(loss_after(3, 4, "parallel.compression={sparsity: 1e-9, min_elements: 8}"), serial,
              kRounding);
  EXPECT_TRUE(std::isfinite(loss_after(2, 5, "parallel={mesh: {dp: 2}, data: dp, zero: 1}")));
}

}  // namespace
}  // namespace weft::test
