#include "weft/io/file_pattern.hpp"

#include <fmt/core.h>
#include <fnmatch.h>

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <set>

#include "weft/base/error.hpp"
#include "weft/base/text.hpp"

namespace weft::io {
namespace {

namespace fs = std::filesystem;
using Files = std::vector<MatchedFile>;

constexpr std::size_t kMostFiles = 100'000;

// A name without the plain text at both ends of the pattern that it matches.
std::string key_of(const std::string& name, const std::string& pattern) {
  const std::size_t start = std::min(pattern.find_first_of("*?["), name.size());
  const std::size_t tail = pattern.size() - 1 - pattern.find_last_of("*?[]");
  const std::size_t end = name.size() - std::min(tail, name.size());
  std::string key;
  for (std::size_t i = start; i < end; ++i) {
    const bool leads = key.empty() || (!is_digit(key.back()) && key.back() != '.');
    const bool pads = leads && name[i] == '0' && i + 1 < end && is_digit(name[i + 1]);
    if (!pads) key += name[i];
  }
  return key;
}

// As in the shell, a wildcard passes over hidden files. A folder that cannot be listed is an
// error, since its samples would be left out in silence.
void add_matches(const MatchedFile& folder, const std::string& pattern, const std::string& path,
                 Files& found) {
  std::error_code error;
  if (!fs::is_directory(folder.path, error)) return;
  for (fs::directory_iterator entry(folder.path, error), end; entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (::fnmatch(pattern.c_str(), name.c_str(), FNM_PERIOD) != 0) continue;
    if (found.size() == kMostFiles) {
      throw InputError(path, fmt::format("this pattern matches more than {} files", kMostFiles));
    }
    found.push_back({entry->path(), folder.key + key_of(name, pattern) + "/"});
  }
  if (error) throw InputError(folder.path, error.message());
}

}  // namespace

bool comes_before(const std::string& a, const std::string& b) {
  return ::strverscmp(a.c_str(), b.c_str()) < 0;
}

Files expand_pattern(const std::string& path) {
  std::error_code absent;
  if (path.find_first_of("*?[") == std::string::npos || fs::exists(path, absent)) return {{path}};
  Files found(1);
  for (const fs::path& part : fs::absolute(path)) {
    const bool wild = part.string().find_first_of("*?[") != std::string::npos;
    Files next;
    for (const MatchedFile& folder : found) {
      const fs::path plain = folder.path / part;
      if (wild && !fs::exists(plain, absent)) {
        add_matches(folder, part, path, next);
      } else if (fs::symlink_status(plain, absent).type() != fs::file_type::not_found) {
        next.push_back({plain, folder.key});
      }
    }
    found = std::move(next);
  }
  if (found.empty()) throw InputError(path, "no file matches this pattern");
  std::ranges::sort(found, [](const MatchedFile& a, const MatchedFile& b) {
    return a.key != b.key ? comes_before(a.key, b.key) : a.path < b.path;
  });
  return found;
}

std::string why_unpaired(const Files& a, const Files& b) {
  if (a.size() != b.size() || a.size() < 2) return "";
  std::set<std::string> keys;
  for (const MatchedFile& file : b) keys.insert(file.key);
  if (std::ranges::none_of(a, [&](const MatchedFile& file) { return keys.contains(file.key); }))
    return "";
  for (std::size_t i = 0; i < a.size(); ++i) {
    if (a[i].key != b[i].key) return fmt::format("{} would go with {}", a[i].path, b[i].path);
    if (a[i].samples == b[i].samples) continue;
    return fmt::format("{} has {} samples, but {} has {}", a[i].path, a[i].samples, b[i].path,
                       b[i].samples);
  }
  return "";
}

}  // namespace weft::io
