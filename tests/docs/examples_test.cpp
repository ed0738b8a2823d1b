// Runs every YAML block of the manual. A deck with `inputs` and `model` runs as it stands, a
// cluster description is planned with, and any other block follows base.yaml as a second deck.
// A comment before the block, <!-- test: KEY=VALUE ... -->, may set:
//
//   base   another deck to follow: a block of the page, or a path in the checkout
//   ranks  the numbers of ranks, 1,2 by default; on more than 4 the deck is only planned
//   file   a name under which the page's other examples find a block of any language
//
// data_files.cpp writes the other files that examples read.
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>

#include "docs/data_files.hpp"

namespace weft::test {
namespace {

constexpr int kMostRanksRun = 4;

struct Example {
  Page page;
  Block block;

  bool has(const std::string& section) const {
    return ('\n' + block.text).find('\n' + section + ':') != std::string::npos;
  }
  std::string setting(const std::string& key, const std::string& otherwise) const {
    return block.settings.contains(key) ? block.settings.at(key) : otherwise;
  }
  friend std::ostream& operator<<(std::ostream& out, const Example& example) {
    return out << example.page.file.string() << ':' << example.block.line;
  }
};

std::vector<Example> examples() {
  std::vector<Example> found;
  for (const Page& page : read_manual()) {
    for (const Block& block : page.blocks) {
      if (block.language == "yaml" || block.language == "yml") found.push_back({page, block});
    }
  }
  return found;
}

class YamlBlock : public testing::TestWithParam<Example> {
 protected:
  void expect_success(int ranks, const std::vector<std::string>& arguments) const {
    const CommandResult result = run_weft(directory_, ranks, arguments);
    ASSERT_EQ(result.status, 0) << "on " << ranks << " ranks: " << result.err;
  }

  void plan(std::vector<std::string> arguments, int ranks) const {
    arguments.insert(arguments.begin(), {"plan", "--ranks", std::to_string(ranks)});
    expect_success(1, arguments);
  }

  void train(std::vector<std::string> decks, int ranks) const {
    const std::string run = fmt::format("run-{}", ranks);
    decks.insert(decks.begin(), "run");
    decks.insert(decks.end(), {"train.steps=2", "output.dir=" + run});
    ASSERT_NO_FATAL_FAILURE(expect_success(ranks, decks));
    EXPECT_THAT(read_metrics(directory_ / run), testing::SizeIs(2));
  }

  std::string base() const {
    const std::string name = GetParam().setting("base", "tests/docs/base.yaml");
    return std::filesystem::exists(directory_ / name) ? name : WEFT_SOURCE_DIR "/" + name;
  }

  TemporaryDirectory directory_;
};

TEST_P(YamlBlock, Works) {
  const Example& example = GetParam();
  for (const auto& [key, value] : example.block.settings)
    ASSERT_THAT(key, testing::AnyOf("base", "ranks", "file"));
  write_files(directory_, example.page);
  const std::string file = directory_.write("example.yaml", example.block.text);
  const bool whole = example.has("inputs") && example.has("model");
  const std::vector<std::string> decks = whole ? std::vector{file} : std::vector{base(), file};

  for (const std::string& count : find_all(example.setting("ranks", "1,2"), "([^,]+)")) {
    const int ranks = std::stoi(count);
    if (example.has("devices_per_node")) {
      plan({base(), "--cluster", file}, ranks);
    } else if (ranks > kMostRanksRun || (whole && !example.has("train"))) {
      plan(decks, ranks);
    } else {
      train(decks, ranks);
    }
  }
}

std::string name_of(const testing::TestParamInfo<Example>& info) {
  const std::string page = info.param.page.file.stem();
  return fmt::format("{}_{}", std::regex_replace(page, std::regex(R"(\W)"), "_"),
                     info.param.block.line);
}

INSTANTIATE_TEST_SUITE_P(Manual, YamlBlock, testing::ValuesIn(examples()), name_of);

}  // namespace
}  // namespace weft::test
