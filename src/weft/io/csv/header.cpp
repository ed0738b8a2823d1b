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
  bool names_known = false;  // it has the input's name or one of `except`, as a title does not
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

// Whether the header may really be the first row of data.
bool names_are_values(const Header& header, const TableSpec& table) {
  return std::ranges::any_of(header.chosen, [&](int c) {
    const std::string& name = header.names[c];
    return is_number(name) || same_word(name, "nan") || name == "NA" ||
           contains(table.classes, name);
  });
}

// Whether another delimiter cuts the header and the first row alike, which makes their commas
// part of names and numbers.
bool has_other_delimiter(std::string_view text, Index line) {
  return std::ranges::any_of(kDelimiters, [&](char other) {
    Rows rows(text, other);
    while (other != ',' && rows.next() && rows.line() < line) continue;
    const std::vector<Cell> names = rows.cells();
    const auto in_quotes = [](Cell cell) { return contains(cell, '"'); };
    return rows.line() == line && rows.extent() > 1 && std::ranges::none_of(names, in_quotes) &&
           rows.next() && rows.cells().size() == names.size();
  });
}

bool has_values(const Rows& row, const Header& header, const TableSpec& table) {
  return std::ranges::all_of(header.chosen, [&](int c) {
    return c < row.extent() && (!table.classes.empty() || is_number(row.cells()[c]));
  });
}

Reading without_header(std::string_view text, char delimiter, const SourceSpec& source) {
  Rows rows(text, delimiter);
  Reading reading{{delimiter}};
  // Comments, as numpy.savetxt writes them.
  while (rows.next() && (rows.cells()[0] == "#" || rows.cells()[0].starts_with("# "))) {
    reading.header.line = rows.line();
  }
  if (rows.extent() == 0 || !rows.fault().empty()) return reading;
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
  const bool by_hints = source.table.columns.empty() || !source.table.except.empty();
  const std::vector<std::string> known =
      source.table.except.empty() ? std::vector{source.input} : source.table.except;
  const auto rank = [](const Reading& r) {
    return std::tuple(r.has_columns, r.names_known, r.width);
  };
  Reading best{{delimiter}};
  Rows rows(text, delimiter);
  for (int count = 0; count < kRowsSearched && rows.next(); ++count) {
    Reading reading{{delimiter, rows.line()}};
    std::vector<std::string>& names = reading.header.names;
    for (const Cell cell : rows.cells()) names.push_back(text_of(cell));
    // As numpy.savetxt writes a header.
    if (delimiter == ' ' && names[0] == "#" && names.size() > 1) names.erase(names.begin());
    if (names[0].starts_with("# ")) names[0].erase(0, 2);
    reading.header.chosen = find_columns(names, source);
    reading.width = std::min(rows.extent(), usual);
    // A lone cell that was not asked for by name may be a title, or a row with another delimiter.
    const bool doubtful = rows.extent() == 1 && !contains(source.table.columns, names[0]) &&
                          names[0] != source.input &&
                          (usual > 1 || names[0].find_first_of(kDelimiters) != std::string::npos);
    reading.has_columns = !reading.header.chosen.empty() && !doubtful;
    reading.names_known = by_hints && std::ranges::find_first_of(names, known) != names.end();
    if (rank(reading) <= rank(best)) continue;
    Rows first = rows;
    reading.sound = reading.has_columns && first.next() &&
                    has_values(first, reading.header, source.table) &&
                    (source.table.header || !names_are_values(reading.header, source.table));
    best = std::move(reading);
    if (rank(best) == std::tuple(true, by_hints, usual)) break;
  }
  return best;
}

// Among readings that fail, the one with the most words in its header gives the best message.
auto merit(const Reading& reading) {
  const auto has_letter = [](const std::string& name) {
    return std::ranges::any_of(name, [](char c) { return lower(c) >= 'a' && lower(c) <= 'z'; });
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
    if (delimiter == ',' && table.delimiter == 0 && table.header != false &&
        has_other_delimiter(text, reading.header.line)) {
      continue;
    }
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
  if (!table.header && (best.has_columns ? names_are_values(header, table)
                                         : std::ranges::all_of(header.names, is_value))) {
    throw InputError(place,
                     "this row has values where the names of columns should be; give "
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
