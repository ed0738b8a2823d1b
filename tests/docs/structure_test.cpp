#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <regex>
#include <set>

#include "docs/page.hpp"
#include "support/command.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::Contains;
using testing::UnorderedElementsAreArray;

// Of the headings, as GitHub makes them.
std::set<std::string> anchors_of(const Page& page) {
  static const std::regex heading("#+ (.*)");
  std::set<std::string> anchors;
  for (const std::string& line : page.prose) {
    std::smatch match;
    if (!std::regex_match(line, match, heading)) continue;
    std::string stem;
    for (const unsigned char c : match.str(1)) {
      if (c == ' ') stem += '-';
      if (std::isalnum(c) || c == '-' || c == '_') stem += static_cast<char>(std::tolower(c));
    }
    std::string anchor = stem;
    for (int copy = 1; !anchors.insert(anchor).second; ++copy)
      anchor = stem + '-' + std::to_string(copy);
  }
  return anchors;
}

std::vector<std::string> links_of(const Page& page) {
  static const std::regex code("`[^`]*`");
  std::string text;
  for (const std::string& line : page.prose) text += std::regex_replace(line, code, "") + '\n';
  return find_all(text, R"(\]\(([^)]*)\))");
}

// The rows of the table under a heading: the name in the first cell, and those in the last.
std::map<std::string, std::vector<std::string>> folder_table(const std::string& heading) {
  static const std::regex row(R"(\| `([^`]+)` \|(?:.*\|)?([^|]*)\|)");
  std::map<std::string, std::vector<std::string>> rows;
  bool within = false;
  for (const std::string& line : read_page("docs/architecture.md").prose) {
    if (line.starts_with('#')) within = line == heading;
    std::smatch match;
    if (within && std::regex_match(line, match, row))
      rows[match[1]] = find_all(match[2], "`([^`]+)`");
  }
  return rows;
}

TEST(Links, LeadToFilesAndHeadings) {
  for (const Page& page : read_manual()) {
    for (const std::string& link : links_of(page)) {
      if (link.find("://") != std::string::npos) continue;
      SCOPED_TRACE(page.file.string() + " links to " + link);
      const std::size_t mark = link.find('#');
      const fs::path file = mark == 0 ? page.file : page.file.parent_path() / link.substr(0, mark);
      EXPECT_TRUE(fs::exists(file));
      if (mark == std::string::npos || !fs::exists(file)) continue;
      EXPECT_THAT(anchors_of(read_page(file)), Contains(link.substr(mark + 1)));
    }
  }
}

TEST(Links, OfTheReadmeReachEveryPageAndPicture) {
  const std::vector<std::string> links = links_of(read_page("README.md"));
  for (const auto& entry : fs::directory_iterator(WEFT_SOURCE_DIR "/docs"))
    EXPECT_THAT(links, Contains("docs/" + entry.path().filename().string()));
}

TEST(Architecture, ListsExactlyTheFoldersOfTheSource) {
  std::vector<std::string> folders;
  for (const auto& entry : fs::directory_iterator(WEFT_SOURCE_DIR "/src/weft")) {
    if (entry.is_directory()) folders.push_back(entry.path().filename());
  }
  std::vector<std::string> listed;
  for (const auto& [folder, uses] : folder_table("### The source")) listed.push_back(folder);
  EXPECT_THAT(listed, UnorderedElementsAreArray(folders));
}

TEST(Architecture, SaysWhatTheBuildLetsEachFolderUse) {
  auto table = folder_table("### The source");
  const std::vector<std::string> calls = find_all(
      read_file(WEFT_SOURCE_DIR "/src/weft/CMakeLists.txt"), R"(\bweft_library\(([^)]*)\))");
  ASSERT_FALSE(calls.empty());
  for (const std::string& call : calls) {
    std::vector<std::string> uses = find_all(call.substr(0, call.find("LINKS")), "([a-z_0-9]+)");
    const std::string folder = uses.front();
    uses.erase(uses.begin());
    EXPECT_THAT(table[folder], UnorderedElementsAreArray(uses)) << folder;
  }
}

}  // namespace
}  // namespace weft::test
