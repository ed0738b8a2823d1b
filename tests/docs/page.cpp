#include "docs/page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <regex>
#include <sstream>
#include <stdexcept>

#include "support/command.hpp"

namespace weft::test {
namespace {

std::map<std::string, std::string> settings_of(const std::string& words) {
  std::map<std::string, std::string> settings;
  for (const std::string& word : find_all(words, R"((\S+))")) {
    const std::size_t sign = word.find('=');
    settings[word.substr(0, sign)] = sign == std::string::npos ? "" : word.substr(sign + 1);
  }
  return settings;
}

}  // namespace

Page read_page(const std::filesystem::path& file) {
  static const std::regex fence(R"(( *)(```+|~~~+) *(\w*).*)");
  static const std::regex comment(R"( *<!-- *test:(.*)--> *)");
  Page page{WEFT_SOURCE_DIR / file, {}, {}};
  std::istringstream lines(read_file(page.file));
  Block block;
  std::string closing;  // empty outside a block
  std::size_t indent = 0;
  const auto fault = [&](const char* what) {
    return std::runtime_error(fmt::format("{}:{}: {}", file.string(), page.prose.size(), what));
  };
  for (std::string line; std::getline(lines, line);) {
    page.prose.emplace_back();
    std::smatch match;
    if (!closing.empty() && line == closing) {
      page.blocks.push_back(block);
      block = {};
      closing.clear();
    } else if (!closing.empty()) {
      block.text += line.substr(std::min(indent, line.size())) + '\n';
    } else if (std::regex_match(line, match, fence)) {
      indent = match.length(1);
      closing = match.str(1) + match.str(2);
      block.line = static_cast<int>(page.prose.size());
      block.language = match[3];
    } else if (std::regex_match(line, match, comment)) {
      block.settings = settings_of(match[1]);
    } else if (!line.empty() && !block.settings.empty()) {
      throw fault("a block must follow a test's comment");
    } else {
      page.prose.back() = line;
    }
  }
  if (!closing.empty()) throw fault("the last block has no end");
  return page;
}

std::vector<Page> read_manual() {
  std::vector<Page> pages{read_page("README.md")};
  for (const auto& entry : std::filesystem::directory_iterator(WEFT_SOURCE_DIR "/docs")) {
    if (entry.path().extension() == ".md") pages.push_back(read_page(entry.path()));
  }
  std::ranges::sort(pages, {}, &Page::file);
  return pages;
}

std::vector<std::string> find_all(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return {std::sregex_token_iterator(text.begin(), text.end(), expression, 1),
          std::sregex_token_iterator()};
}

}  // namespace weft::test
