#include "weft/base/names.hpp"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <numeric>

#include "weft/base/text.hpp"

namespace weft {
namespace {

// Insertions, deletions, replacements and swaps of neighbours each count as one edit.
std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<std::size_t> above = row;
  for (std::size_t i = 1; i <= a.size(); ++i) {
    const std::vector<std::size_t> two_above = above;
    above = row;
    row[0] = i;
    for (std::size_t j = 1; j <= b.size(); ++j) {
      const std::size_t replace = above[j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1);
      row[j] = std::min({above[j] + 1, row[j - 1] + 1, replace});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        row[j] = std::min(row[j], two_above[j - 2] + 1);
      }
    }
  }
  return row.back();
}

}  // namespace

bool matches(std::string_view pattern, std::string_view name) {
  if (pattern.find('*') == std::string_view::npos) return pattern == name;
  // reached[n]: the pattern so far can match the first n characters.
  std::vector<char> reached(name.size() + 1, 0);
  reached[0] = 1;
  for (std::size_t p = 0; p < pattern.size(); ++p) {
    if (pattern[p] == '*') {
      const bool across = pattern.substr(p, 2) == "**";
      p += across ? 1 : 0;
      for (std::size_t n = 0; n < name.size(); ++n) {
        if (reached[n] != 0 && (across || name[n] != '.')) reached[n + 1] = 1;
      }
      continue;
    }
    for (std::size_t n = name.size(); n > 0; --n) {
      reached[n] = static_cast<char>(reached[n - 1] != 0 && name[n - 1] == pattern[p]);
    }
    reached[0] = 0;
  }
  return reached.back() != 0;
}

std::string_view enclosing_match(std::string_view pattern, std::string_view name) {
  for (std::size_t end = 1; end <= name.size(); ++end) {
    const bool whole_parts = end == name.size() || name[end] == '.';
    if (whole_parts && matches(pattern, name.substr(0, end))) return name.substr(0, end);
  }
  return {};
}

std::string suggestion(std::string_view given, const std::vector<std::string>& candidates) {
  constexpr std::size_t kLongest = 200;  // the distance takes quadratic time
  const std::string* best = nullptr;
  std::size_t least = std::max<std::size_t>(1, (given.size() + 1) / 3) + 1;
  for (const std::string& candidate : candidates) {
    if (std::max(given.size(), candidate.size()) > kLongest ||
        std::max(given.size(), candidate.size()) - std::min(given.size(), candidate.size()) >=
            least) {
      continue;
    }
    const std::size_t distance = edit_distance(given, candidate);
    if (distance < least) {
      least = distance;
      best = &candidate;
    }
  }
  return best == nullptr ? "" : fmt::format("; did you mean '{}'?", *best);
}

std::uint64_t stable_hash(std::string_view name) { return XXH64(name.data(), name.size(), 0); }

std::string without_indices(const std::string& text) {
  std::string general;
  for (std::size_t i = 0; i < text.size(); ++i) {
    general += text[i];
    std::size_t end = i + 1;
    while (text[i] == '.' && end < text.size() && is_digit(text[end])) ++end;
    const bool goes_on =
        end < text.size() &&
        (std::isalpha(static_cast<unsigned char>(text[end])) != 0 || text[end] == '_');
    if (end == i + 1 || goes_on) continue;
    general += '*';
    i = end - 1;
  }
  return general;
}

std::string format_seconds(double seconds) {
  if (seconds >= 999.5) return fmt::format("{:.0f} s", seconds);
  if (seconds >= 0.9995) return fmt::format("{:.3g} s", seconds);
  return seconds < 0.01 ? fmt::format("{:.2f} ms", seconds * 1e3)
                        : fmt::format("{:.3g} ms", seconds * 1e3);
}

std::string format_bytes(std::int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB"};
  double amount = static_cast<double>(bytes) / 1024;
  std::size_t unit = 0;
  for (; amount >= 1024 && unit + 1 < kUnits.size(); ++unit) amount /= 1024;
  return fmt::format("{:.1f} {}", amount, kUnits[unit]);
}

}  // namespace weft
