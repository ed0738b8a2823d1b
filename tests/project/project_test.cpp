#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <csignal>

#include "support/command.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

TEST(Installation, RunsItsOwnDecksAfterBeingMoved) {
  const TemporaryDirectory home;
  const CommandResult installed =
      run({.arguments = {"--install", WEFT_BINARY_DIR, "--prefix", home / "staged"},
           .program = WEFT_CMAKE});
  ASSERT_EQ(installed.status, 0) << installed.err;
  fs::rename(home / "staged", home / "prefix");
  const fs::path inputs = home / "prefix/share/weft/inputs";
  const auto train = [&](int ranks, const std::vector<std::string>& arguments) {
    const CommandResult result = run({.arguments = arguments,
                                      .ranks = ranks,
                                      .directory = home.path(),
                                      .program = home / "prefix/bin/weft"});
    EXPECT_EQ(result.status, 0) << result.err;
  };

  train(2, {"run", inputs / "mlp.yaml", inputs / "layouts/mlp_tensor.yaml", "train.steps=40",
            "output.dir=mlp"});
  const std::vector<MetricsLine> lines = read_metrics(home / "mlp");
  ASSERT_EQ(lines.size(), 40);
  EXPECT_LT(lines.back()["loss"], lines.front()["loss"]);

  // This deck reads files that are installed beside it.
  train(1, {"run", inputs / "unet.yaml", "train.steps=1", "vars.width=2", "output.dir=unet"});
  EXPECT_TRUE(fs::exists(home / "unet/latest.h5"));
  EXPECT_THAT(home.read("unet/deck.yaml"), testing::Not(HasSubstr(WEFT_SOURCE_DIR "/inputs")));

  for (const char* file : {"bin/weft-darcy", "share/weft/jobscripts/mpirun.sh"}) {
    EXPECT_NE(fs::status(home / "prefix" / file).permissions() & fs::perms::owner_exec,
              fs::perms::none)
        << file;
  }
}

class MpirunScript : public testing::Test {
 protected:
  Command job(const std::string& steps, const std::string& stop_after = "1h") const {
    return {
        .arguments = {home.write("hosts", "localhost slots=2\n"),
                      WEFT_SOURCE_DIR "/inputs/mlp.yaml", "train.steps=" + steps, "output.dir=run"},
        .directory = home.path(),
        .environment = {"WEFT=" WEFT_PROGRAM, "WEFT_BIND=none", "WEFT_REQUEUE=touch requeued",
                        "WEFT_STOP_AFTER=" + stop_after},
        .program = WEFT_SOURCE_DIR "/jobscripts/mpirun.sh"};
  }

  CommandResult signal_while_training(int number) const {
    Process process(job("1e9"));
    process.wait_until([&] {
      return fs::exists(home / "run/metrics.jsonl") &&
             fs::file_size(home / "run/metrics.jsonl") > 0;
    });
    process.signal(number);
    return process.wait();
  }

  const TemporaryDirectory home;
};

TEST_F(MpirunScript, RequeuesAfterTheEarlySignalUntilTheRunIsFinished) {
  const CommandResult stopped = signal_while_training(SIGUSR1);
  ASSERT_EQ(stopped.status, 0) << stopped.err;
  EXPECT_TRUE(fs::exists(home / "run/latest.h5"));
  EXPECT_TRUE(fs::remove(home / "requeued"));

  const std::size_t steps = read_metrics(home / "run").size() + 3;
  const CommandResult finished = run(job(std::to_string(steps)));
  ASSERT_EQ(finished.status, 0) << finished.err;
  EXPECT_EQ(read_metrics(home / "run").size(), steps);
  EXPECT_FALSE(fs::exists(home / "requeued"));
}

TEST_F(MpirunScript, CheckpointsButDoesNotRequeueWhenCancelled) {
  const CommandResult result = signal_while_training(SIGTERM);
  EXPECT_EQ(result.status, 75) << result.err;
  EXPECT_TRUE(fs::exists(home / "run/latest.h5"));
  EXPECT_FALSE(fs::exists(home / "requeued"));
}

TEST_F(MpirunScript, PassesOnAFailureAndRefusesABadTime) {
  EXPECT_EQ(run(job("many")).status, 2);
  EXPECT_FALSE(fs::exists(home / "requeued"));
  const CommandResult result = run(job("1", "4:00:00"));
  EXPECT_EQ(result.status, 2);
  EXPECT_THAT(result.err, HasSubstr("WEFT_STOP_AFTER"));
}

}  // namespace
}  // namespace weft::test
