#include "weft/io/file_pattern.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "weft/base/error.hpp"

namespace weft::io {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string>;

constexpr std::size_t kMostFiles = 100'000;

// As in the shell, a wildcard passes over hidden files. A folder that cannot be listed is an
// error, since its samples would be left out in silence.
void add_matches(const fs::path& folder, const std::string& pattern, const std::string& path,
                 Names& found) {
  std::error_code error;
  if (!fs::is_directory(folder, error)) return;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (::fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
    if (found.size() == kMostFiles) {
      throw InputError(path, fmt::format("this pattern matches more than {} files", kMostFiles));
    }
    found.push_back(entry->path());
  }
  if (error) throw InputError(folder.string(), error.message());
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

// What tells each name from the others: it without the start and the end that all share.
Names distinctions(Names names) {
  for (int side = 0; side < 2; ++side) {
    const std::string& first = names.front();
    auto shared = first.end();
    for (const std::string& name : names) {
      shared = std::mismatch(first.begin(), shared, name.begin(), name.end()).first;
    }
    while (shared != first.begin() && is_digit(shared[-1])) --shared;
    const auto count = shared - first.begin();
    for (std::string& name : names) std::ranges::reverse(name.erase(0, count));
  }
  return names;
}

}  // namespace

bool comes_before(const std::string& a, const std::string& b) {
  return ::strverscmp(a.c_str(), b.c_str()) < 0;
}

Names expand_pattern(const std::string& path) {
  std::error_code absent;
  if (path.find_first_of("*?[") == std::string::npos || fs::exists(path, absent)) return {path};
  Names found{""};
  bool expanded = false;
  for (const fs::path& part : fs::absolute(path)) {
    const bool wild = part.string().find_first_of("*?[") != std::string::npos;
    Names next;
    for (const fs::path folder : found) {
      if (wild && !fs::exists(folder / part, absent)) {
        add_matches(folder, part, path, next);
        expanded = true;
      } else if (!expanded ||
                 fs::status(folder / part, absent).type() != fs::file_type::not_found) {
        next.push_back(folder / part);
      }
    }
    found = std::move(next);
  }
  if (found.empty()) throw InputError(path, "no file matches this pattern");
  std::ranges::sort(found, comes_before);
  return found;
}

std::string unpaired_file(const Names& a, const Names& b) {
  if (a.size() != b.size() || a.size() < 2) return "";
  const Names own = distinctions(a);
  const Names listed = distinctions(b);
  const std::set<std::string> others(listed.begin(), listed.end());
  const auto is_paired = [&](const std::string& name) { return others.contains(name); };
  const auto lone = std::ranges::find_if_not(own, is_paired);
  return lone == own.end() || std::ranges::none_of(own, is_paired) ? "" : a[lone - own.begin()];
}

}  // namespace weft::io
