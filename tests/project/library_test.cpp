// Builds the examples of apps/ against an installed Weft, outside the checkout, and runs them.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "support/command.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

class InstalledLibrary : public testing::Test {
 protected:
  void SetUp() override {
    succeed(WEFT_CMAKE, {"--install", WEFT_BINARY_DIR, "--prefix", home / "staged"});
    fs::rename(home / "staged", home / "prefix");
  }

  std::string succeed(const std::string& program, const std::vector<std::string>& arguments,
                      int ranks = 1) const {
    const CommandResult result =
        run({.arguments = arguments, .ranks = ranks, .directory = home.path(), .program = program});
    if (result.status != 0) throw std::runtime_error(program + ": " + result.out + result.err);
    return result.out;
  }

  void build(const std::string& example) const {
    succeed(WEFT_CMAKE, {"-S", home / "prefix/share/weft/apps" / example, "-B", home / "build",
                         "-G", WEFT_GENERATOR, std::string("-DCMAKE_CXX_COMPILER=") + WEFT_COMPILER,
                         "-DCMAKE_PREFIX_PATH=" + (home / "prefix").string()});
    const std::string commands = succeed(WEFT_CMAKE, {"--build", home / "build", "--verbose"});
    EXPECT_THAT(commands, HasSubstr("libweft.a"));
    for (const char* folder : {WEFT_SOURCE_DIR "/src", WEFT_BINARY_DIR "/"})
      EXPECT_THAT(commands, testing::Not(HasSubstr(folder)));
  }

  const TemporaryDirectory home;
};

// What is installed has to keep working, so an addition should be a decision.
TEST_F(InstalledLibrary, HasOnlyTheHeadersOfTheApi) {
  std::set<std::string> headers;
  for (const auto& entry : fs::recursive_directory_iterator(home / "prefix/include")) {
    if (entry.is_regular_file()) headers.insert(fs::relative(entry, home / "prefix/include/weft"));
  }
  EXPECT_THAT(headers, testing::ElementsAre("api/array.hpp", "api/deck.hpp", "api/kokkos.hpp",
                                            "api/model.hpp", "api/op.hpp", "api/program.hpp",
                                            "base/error.hpp", "comm/agreed_error.hpp"));
}

TEST_F(InstalledLibrary, TheHeatSolverLearnsTheSameOnAnyRanks) {
  build("heat");
  const auto errors = [&](int ranks, const std::vector<std::string>& layout) {
    std::vector<std::string> arguments{"train.precision=f64"};
    arguments.insert(arguments.end(), layout.begin(), layout.end());
    const std::string out = succeed(home / "build/weft-heat", arguments, ranks);
    const auto after = [&](const std::string& label) {
      return std::stod(out.substr(out.find(label)).substr(label.size()));
    };
    return std::pair(after("error of the prediction"), after("change of the field"));
  };
  const auto [error, change] = errors(1, {});
  EXPECT_LT(error, change / 10);
  EXPECT_NEAR(errors(5, {}).first, error, 1e-8);
  EXPECT_NEAR(errors(2, {"parallel={mesh: {x: 2}, shard: {before: [_, _, _, x]}}"}).first, error,
              1e-8);
  EXPECT_FALSE(fs::exists(home / "runs"));
}

TEST_F(InstalledLibrary, R20AnOwnOpHasTheWholeCommandLine) {
  build("custom_op");
  EXPECT_EQ(succeed(home / "build/check-swish", {}), "swish passes\n");

  const std::string weft = home / "build/weft-swish";
  const std::string deck = home / "prefix/share/weft/apps/custom_op/deck.yaml";
  const auto train = [&](const std::string& program, int ranks, const std::string& name,
                         const std::string& change) {
    succeed(program,
            {"run", deck, "train.steps=6", "train.precision=f64", "output.dir=" + name, change},
            ranks);
    return read_metrics(home / name);
  };
  const auto expected =
      train(home / "prefix/bin/weft", 1, "silu", "model.act={op: silu, name: act}");
  ASSERT_EQ(expected.size(), 6);
  for (const auto& lines :
       {train(weft, 3, "searched", "parallel=auto"),
        train(weft, 4, "hybrid",
              "parallel={mesh: {dp: 2, mp: 2}, data: dp, shard: {up.weight: [mp]}}")}) {
    ASSERT_EQ(lines.size(), expected.size());
    for (std::size_t i = 0; i < lines.size(); ++i) {
      for (const char* measure : {"loss", "grad_norm"})
        EXPECT_NEAR(lines[i][measure], expected[i][measure], 1e-12) << measure << ", line " << i;
    }
  }

  train(weft, 1, "profiled", "output.profile=true");
  EXPECT_THAT(home.read("profiled/profile.json"), HasSubstr("app.swish_grad"));
  EXPECT_THAT(succeed(weft, {"plan", deck, "--ranks", "8", "--json"}), HasSubstr("\"act\""));
  const std::string evaluated = succeed(weft, {"eval", "hybrid"}, 2);
  EXPECT_NEAR(std::stod(evaluated.substr(evaluated.find("\"loss\":") + 7)),
              read_metrics(home / "silu", "test").at(0)["loss"], 1e-12);
  succeed(weft, {"export", "hybrid", "--to", "model.h5"});
  // Any file with rows of 12 numbers will do for the input.
  EXPECT_THAT(
      succeed(weft, {"predict", "model.h5", "x=model.h5:/params/up.weight", "--to", "y.h5"}, 2),
      HasSubstr("[30, 12]"));

  const CommandResult without = run_weft(home, 1, {"eval", "hybrid"});
  EXPECT_EQ(without.status, 2);
  EXPECT_THAT(without.err, HasSubstr("unknown op 'swish'"));
}

}  // namespace
}  // namespace weft::test
