#include "weft/io/csv/columns.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <unordered_map>
#include <unordered_set>

#include "weft/base/names.hpp"
#include "weft/base/text.hpp"
#include "weft/io/csv/rows.hpp"
#include "weft/io/file_pattern.hpp"

namespace weft::io::csv {
namespace {

using Names = std::vector<std::string>;

std::string lower_case(std::string name) {
  for (char& c : name) c = lower(c);
  return name;
}

class Lookup {
 public:
  explicit Lookup(const Names& names) : names_(names) {
    for (int c = 0; c < length(names); ++c) places_.emplace(names[c], c);
  }

  // The column of that name, or the only one that differs from it in case, or a pattern's matches.
  std::vector<int> operator()(const std::string& wanted) const {
    if (const auto exact = places_.find(wanted); exact != places_.end()) return {exact->second};
    const bool is_pattern = wanted.find('*') != std::string::npos;
    // Dots mean nothing in the name of a column.
    std::string pattern;
    for (const char c : wanted) pattern.append(c == '*' ? 2 : 1, c);
    std::vector<int> found;
    for (int c = 0; c < length(names_); ++c) {
      if (names_[c].empty()) continue;
      if (is_pattern ? matches(pattern, names_[c]) : same_word(wanted, names_[c]))
        found.push_back(c);
    }
    if (!is_pattern && found.size() > 1) return {};
    std::ranges::sort(found, [&](int a, int b) {
      return comes_before(lower_case(names_[a]), lower_case(names_[b]));
    });
    return found;
  }

 private:
  const Names& names_;
  std::unordered_map<std::string_view, int> places_;
};

Names wanted_columns(const Lookup& lookup, const Names& names, const SourceSpec& source) {
  const TableSpec& table = source.table;
  if (!table.columns.empty()) return table.columns;
  if (!table.except.empty() || table.header == false) return {"*"};
  const bool only_one = std::ranges::count(names, "") + 1 == length(names);
  return {only_one && lookup(source.input).empty() ? "*" : source.input};
}

bool lists_names(const TableSpec& table) {
  const auto is_pattern = [](const std::string& name) {
    return name.find('*') != std::string::npos;
  };
  return !table.columns.empty() && std::ranges::none_of(table.columns, is_pattern);
}

}  // namespace

std::vector<int> find_columns(const Names& names, const SourceSpec& source) {
  const Lookup lookup(names);
  std::vector<bool> left_out(names.size());
  for (const std::string& name : source.table.except) {
    for (const int column : lookup(name)) left_out[column] = true;
  }
  std::vector<int> chosen;
  for (const std::string& name : wanted_columns(lookup, names, source)) {
    const std::vector<int> found = lookup(name);
    if (found.empty() || length(chosen) > kMostCells) return {};
    std::ranges::copy_if(found, std::back_inserter(chosen), [&](int c) { return !left_out[c]; });
  }
  return chosen;
}

std::string why_no_columns(const Names& names, const SourceSpec& source) {
  constexpr std::size_t kListed = 12;
  const Lookup lookup(names);
  const std::span listed = std::span(names).first(std::min(names.size(), kListed));
  const std::string has = join(listed, excerpt) + (names.size() > kListed ? ", ..." : "");
  const Names& columns = source.table.columns;
  if (columns.empty() && source.table.except.empty()) {
    return fmt::format(
        "read as a table, it has the columns {}; choose with `columns`, or for text "
        "and tokens give a `window`",
        has);
  }
  const auto missing =
      std::ranges::find_if(columns, [&](const std::string& name) { return lookup(name).empty(); });
  if (missing == columns.end()) {
    return fmt::format("it has the columns {}; name those to read with `columns`", has);
  }
  const bool garbled = invalid_utf8(join(names, std::identity{})).has_value();
  return fmt::format("there is no column {}; it has {}{}", excerpt(*missing), has,
                     garbled ? "; save the file as UTF-8" : suggestion(*missing, names));
}

int stray_column(const TableSpec& table, const Names& names, const TableSpec& earlier,
                 const Names& earlier_names) {
  if (table.header == false || earlier.header == false) return -1;
  // Without these keys there is one column, and no choice.
  if (table.columns.empty() && table.except.empty()) return -1;
  if (lists_names(table) && lists_names(earlier)) return -1;
  const bool renamed =
      lists_names(table) || (!table.columns.empty() && !earlier.columns.empty() &&
                             !lists_names(earlier) && table.columns != earlier.columns);
  std::unordered_set<std::string> known;
  for (const std::string& name : earlier_names) known.insert(lower_case(name));
  for (int c = 0; c < std::min(length(names), length(earlier_names)); ++c) {
    if (same_word(names[c], earlier_names[c])) continue;
    if (!renamed || known.contains(lower_case(names[c]))) return c;
  }
  return -1;
}

}  // namespace weft::io::csv
