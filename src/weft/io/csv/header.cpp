#include "weft/io/csv/header.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "weft/base/error.hpp"
#include "weft/base/text.hpp"
#include "weft/io/csv/columns.hpp"
#include "weft/io/csv/number.hpp"

namespace weft::io::csv {
namespace {

constexpr int kRowsSearched = 100;

// One way to read the table.
struct Reading {
  Header header;
  bool has_columns = false;
  bool names_input = false;  // which beats a title that passes for the only column
  int width = 0;       // no more than that of most rows, so that no row of data beats the header
  bool sound = false;  // the columns have names, and a value in the first row
};

int usual_extent(std::string_view text, char delimiter) {
  std::vector<int> extents{0};
  for (Rows rows(text, delimiter); length(extents) <= kRowsSearched && rows.next();) {
    extents.push_back(rows.extent());
  }
  std::ranges::sort(extents);
  return extents[std::min(extents.size() - 1, (extents.size() + 1) / 2)];
}

bool names_are_numbers(const Header& header) {
  return std::ranges::all_of(header.chosen, [&](int c) { return is_number(header.names[c]); });
}

bool has_values(const Rows& row, const Header& header, const TableSpec& table) {
  return std::ranges::all_of(header.chosen, [&](int c) {
    return c < row.extent() && (!table.classes.empty() || is_number(row.cells()[c]));
  });
}

Reading without_header(std::string_view text, char delimiter, const SourceSpec& source) {
  Rows rows(text, delimiter);
  Reading reading{{delimiter}};
  if (!rows.next()) return reading;
  for (int c = 1; c <= rows.extent(); ++c) reading.header.names.push_back(std::to_string(c));
  reading.header.chosen = find_columns(reading.header.names, source);
  reading.has_columns = !reading.header.chosen.empty();
  // A comma in a row that another delimiter also cuts is a decimal comma, so width has no say.
  reading.width = std::min(rows.extent(), 2);
  reading.sound = reading.has_columns && has_values(rows, reading.header, source.table);
  return reading;
}

// The header is the first of the widest rows that have the source's columns.
Reading with_header(std::string_view text, char delimiter, const SourceSpec& source) {
  const int usual = usual_extent(text, delimiter);
  const bool by_default = source.table.columns.empty() && source.table.except.empty();
  const auto rank = [](const Reading& r) {
    return std::tuple(r.has_columns, r.names_input, r.width);
  };
  Reading best{{delimiter}};
  Rows rows(text, delimiter);
  for (int count = 0; count < kRowsSearched && rows.next(); ++count) {
    Reading reading{{delimiter, rows.line()}};
    std::vector<std::string>& names = reading.header.names;
    for (const Cell cell : rows.cells()) names.push_back(text_of(cell));
    // As numpy.savetxt writes a header.
    if (names[0].starts_with("# ")) names[0].erase(0, 2);
    reading.header.chosen = find_columns(names, source);
    reading.width = std::min(rows.extent(), usual);
    // A lone cell that was not asked for by name may be a title, or a row with another delimiter.
    const bool doubtful = rows.extent() == 1 && !contains(source.table.columns, names[0]) &&
                          names[0] != source.input &&
                          (usual > 1 || names[0].find_first_of(kDelimiters) != std::string::npos);
    reading.has_columns = !reading.header.chosen.empty() && !doubtful;
    reading.names_input = by_default && contains(names, source.input);
    if (rank(reading) <= rank(best)) continue;
    Rows first = rows;
    reading.sound = reading.has_columns && first.next() &&
                    has_values(first, reading.header, source.table) &&
                    (source.table.header || !names_are_numbers(reading.header));
    best = std::move(reading);
    if (rank(best) == std::tuple(true, by_default, usual)) break;
  }
  return best;
}

// Among readings that fail, the one with the most words in its header gives the best message.
auto merit(const Reading& reading) {
  const auto has_letter = [](const std::string& name) {
    return std::ranges::any_of(name, [](char c) { return (c | 0x20) >= 'a' && (c | 0x20) <= 'z'; });
  };
  const auto words = reading.sound ? 0 : std::ranges::count_if(reading.header.names, has_letter);
  return std::tuple(reading.sound, words, reading.has_columns, reading.width);
}

}  // namespace

Header find_header(std::string_view text, const SourceSpec& source) {
  const TableSpec& table = source.table;
  Reading best;
  for (const char delimiter :
       table.delimiter != 0 ? std::string_view(&table.delimiter, 1) : kDelimiters) {
    Reading reading = table.header == false ? without_header(text, delimiter, source)
                                            : with_header(text, delimiter, source);
    if (merit(reading) > merit(best)) best = std::move(reading);
  }
  const Header& header = best.header;
  if (header.names.empty()) {
    Rows rows(text, table.delimiter != 0 ? table.delimiter : ',');
    rows.next();
    if (rows.fault().empty()) throw InputError(source.file, "the file is empty");
    throw InputError(fmt::format("{}:{}", source.file, rows.line()), rows.fault());
  }

  const std::string place = fmt::format("{}:{}", source.file, std::max<Index>(header.line, 1));
  const auto is_value = [](const std::string& name) { return name.empty() || is_number(name); };
  if (!table.header && (best.has_columns ? names_are_numbers(header)
                                         : std::ranges::all_of(header.names, is_value))) {
    throw InputError(place,
                     "this row has numbers where the names of columns should be; give "
                     "'header: false' if it is data, or 'header: true'");
  }
  if (!best.has_columns) throw InputError(place, why_no_columns(header.names, source));
  std::vector<std::string> sorted = header.names;
  std::ranges::sort(sorted);
  for (const int column : header.chosen) {
    if (std::ranges::equal_range(sorted, header.names[column]).size() == 1) continue;
    throw InputError(place, "more than one column is named " + excerpt(header.names[column]));
  }
  return header;
}

}  // namespace weft::io::csv
