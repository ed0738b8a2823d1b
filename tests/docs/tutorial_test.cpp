// Runs the tutorial's commands in order, and looks for each `text` block in what the last of them
// printed.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>

#include "docs/data_files.hpp"
#include "io/files.hpp"

namespace weft::test {
namespace {

std::vector<std::string> lines_of(const Block& block) {
  return find_all(std::regex_replace(block.text, std::regex(R"(\\\n)"), ""), "(.+)");
}

// The ranks and arguments of a line that starts Weft, or no arguments. The job script is not
// submitted, but what it would run is.
Command command_of(const std::string& line) {
  static const std::regex start(
      R"((?:weft|mpirun -n (\d+) weft|(sbatch) .*\.sbatch) +([^#]*)(?:#.*)?)");
  Command command;
  std::smatch match;
  if (!std::regex_match(line, match, start)) return command;
  command.arguments = find_all(match[3], R"(('[^']*'|\S+))");
  for (std::string& argument : command.arguments) std::erase(argument, '\'');
  if (match[1].matched) command.ranks = std::stoi(match[1]);
  if (match[2].matched) {
    command.ranks = 2;
    command.arguments.insert(command.arguments.begin(), "run");
  }
  return command;
}

// Without numbers, units of time and absolute folders, which depend on the data and the machine.
std::string form_of(const std::string& text) {
  static const std::regex number(R"(\d[\d.]*(e[-+]\d+)?( m?s\b)?)");
  static const std::regex folder(R"( /\S*/)");
  return std::regex_replace(std::regex_replace(text, folder, " "), number, "#");
}

TEST(Tutorial, CommandsRunAndPrintWhatItShows) {
  const Page page = read_page("docs/tutorial.md");
  const TemporaryDirectory directory;
  write_files(directory, page);
  std::string printed;
  for (const Block& block : page.blocks) {
    for (const std::string& line : lines_of(block)) {
      SCOPED_TRACE(line);
      if (block.language == "text" && line != "...") {
        EXPECT_THAT(form_of(printed), testing::HasSubstr(form_of(line)));
      }
      if (block.language != "sh") continue;
      const Command command = command_of(line);
      if (command.arguments.empty()) {
        ASSERT_THAT(line, testing::ContainsRegex("^(export|cp) ")) << "is not tested";
        continue;
      }
      const CommandResult result = run_weft(directory, command.ranks, command.arguments);
      ASSERT_EQ(result.status, line.ends_with("# exits 2") ? 2 : 0) << result.err;
      printed = result.out + result.err;
    }
  }
  EXPECT_THAT(read_hdf5(directory / "out.h5", "/logits").shape, testing::ElementsAre(10, 3));
}

}  // namespace
}  // namespace weft::test
