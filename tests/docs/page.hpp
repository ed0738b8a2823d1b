#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

// Reads the manual's Markdown.
namespace weft::test {

struct Block {
  int line = 0;
  std::string language;
  std::string text;
  // From a comment before the block, such as <!-- test: base=inputs/gpt.yaml ranks=8 -->.
  std::map<std::string, std::string> settings;
};

struct Page {
  std::filesystem::path file;
  std::vector<std::string> prose;  // every line, but those of blocks are empty
  std::vector<Block> blocks;
};

// `file` is relative to the checkout. Throws for a block without an end, and for a test's comment
// that no block follows.
Page read_page(const std::filesystem::path& file);

// README.md and docs/*.md.
std::vector<Page> read_manual();

// The first group of each match.
std::vector<std::string> find_all(const std::string& text, const std::string& pattern);

}  // namespace weft::test
