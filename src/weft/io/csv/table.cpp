#include "weft/io/csv/table.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/base/text.hpp"
#include "weft/io/csv/header.hpp"
#include "weft/io/csv/number.hpp"
#include "weft/io/file.hpp"

namespace weft::io::csv {
namespace {

// The header and the first row lie within this, so a file that is no table is not read whole.
constexpr Index kHeadBytes = Index{2} << 20;
constexpr Index kMostBytes = Index{4} << 30;
constexpr std::size_t kMostSummaryRows = 5;

class Table : public Array {
 public:
  Table(std::vector<double> values, Shape lines, Index columns)
      : Array({static_cast<Index>(lines.size()), columns}, element_of(DType::f64)),
        values_(std::move(values)),
        lines_(std::move(lines)) {}

  void read(const Box& box, void* out) const override {
    auto* next = static_cast<double*>(out);
    for (Index row = box.ranges[0].lo; row < box.ranges[0].hi; ++row) {
      next = std::copy_n(&values_[row * shape()[1] + box.ranges[1].lo], box.ranges[1].size(), next);
    }
  }

  std::string locate(Index sample, const std::string& file) const override {
    return fmt::format("{} (line {})", Array::locate(sample, file), lines_[sample]);
  }

 private:
  std::vector<double> values_;
  Shape lines_;
};

// As spreadsheets label such rows, in some of the languages that they come in.
bool is_total(Cell cell) {
  constexpr std::array<std::string_view, 18> kWords{
      "total", "totals",  "subtotal", "grand total",    "sum",      "average",
      "mean",  "summe",   "gesamt",   "gesamtergebnis", "ergebnis", "mittelwert",
      "somme", "moyenne", "totale",   "totaal",         "suma",     "promedio"};
  return std::ranges::any_of(kWords, [&](std::string_view word) {
    if (!same_word(cell.substr(0, word.size()), word)) return false;
    return cell.size() == word.size() || cell[word.size()] == ' ' || cell[word.size()] == ':';
  });
}

const char* name_of(char mark) { return mark == '.' ? "point" : "comma"; }

class TableReader {
 public:
  TableReader(std::string_view text, Header header, const SourceSpec& source)
      : text_(text), header_(std::move(header)), file_(source.file), table_(source.table) {}

  std::unique_ptr<Array> read() {
    if (table_.classes.empty()) settle_decimal_mark();
    std::vector<double> values;
    Shape lines;
    std::optional<std::size_t> first_total;
    for_each_row([&](const Rows& row) {
      for (const int column : header_.chosen) values.push_back(value_of(row, column));
      if (!first_total && is_summary(row)) first_total = lines.size();
      lines.push_back(row.line());
      return true;
    });
    if (first_total > 0U && *first_total + kMostSummaryRows >= lines.size()) {
      refuse(lines[*first_total],
             "this row seems to sum up the others; delete it, or if it is a sample, move it to the "
             "top");
    }
    return std::make_unique<Table>(std::move(values), std::move(lines), length(header_.chosen));
  }

 private:
  [[noreturn]] void refuse(Index line, const std::string& problem) const {
    throw InputError(fmt::format("{}:{}", file_, line), problem);
  }

  std::string describe(const Rows& row, int column) const {
    return fmt::format("{} in column {}", excerpt(row.cells()[column]),
                       excerpt(header_.names[column]));
  }

  // A row with a cell too few or too many would put values into the wrong columns. `visit` returns
  // whether to go on.
  template <class Visit>
  void for_each_row(const Visit& visit) const {
    const std::vector<std::string>& names = header_.names;
    int named = length(names);
    while (named > 0 && names[named - 1].empty()) --named;
    int cells = 0;
    Rows rows(text_, header_.delimiter);
    while (rows.next()) {
      if (rows.line() <= header_.line) continue;
      const int count = length(rows.cells());
      const bool fits = count >= named && rows.extent() <= length(names);
      if (cells == 0) cells = count;
      if (!fits || count != cells) {
        refuse(rows.line(),
               fmt::format("this row has {} cell{}, but {} has {}{}", count, plural(count),
                           fits || table_.header == false
                               ? "the first row"
                               : fmt::format("the header on line {}", header_.line),
                           fits ? cells : named,
                           count > named && header_.delimiter == ','
                               ? "; a cell that holds a comma needs quotes"
                               : ""));
      }
      if (!visit(rows)) return;
    }
    if (!rows.fault().empty()) refuse(rows.line(), rows.fault());
  }

  // The mark with which alone a cell is a number, or 0.
  static char mark_shown_by(Cell cell) {
    if (cell.find_first_of(".,") == Cell::npos) return 0;
    const bool point = parse_number(cell, '.').has_value();
    if (point == parse_number(cell, ',').has_value()) return 0;
    return point ? '.' : ',';
  }

  // 1,234 and 1.234 can each be read in two ways. The source's other cells decide, or else those of
  // the other columns if they agree with the delimiter's custom. Between commas, a point is a
  // decimal point.
  void settle_decimal_mark() {
    mark_ = table_.decimal;
    if (mark_ != 0) return;
    std::string doubt;
    Index doubt_line = 0;
    for_each_row([&](const Rows& row) {
      for (const int column : header_.chosen) {
        const Cell cell = row.cells()[column];
        mark_ = mark_shown_by(cell);
        if (mark_ != 0) {
          precedent_ = fmt::format(", which {} on line {} has", excerpt(cell), row.line());
          return false;
        }
        const char* marks = header_.delimiter == ',' ? "," : ".,";
        if (doubt_line > 0 || cell.find_first_of(marks) == Cell::npos || !is_number(cell)) continue;
        doubt = describe(row, column);
        doubt_line = row.line();
      }
      return true;
    });
    if (mark_ != 0) return;
    mark_ = doubt_line == 0 ? '.' : mark_of_all_columns();
    if (mark_ != 0) return;
    refuse(doubt_line, doubt +
                           " may have a decimal mark or group thousands, and no other cell "
                           "settles it; give 'decimal: point' or 'decimal: comma'");
  }

  char mark_of_all_columns() const {
    std::string marks;
    for_each_row([&](const Rows& row) {
      for (const Cell cell : row.cells()) {
        const char mark = mark_shown_by(cell);
        if (mark != 0 && !contains(marks, mark)) marks += mark;
      }
      return marks.size() < 2;
    });
    const bool customary =
        (marks == "," && header_.delimiter == ';') || (marks == "." && header_.delimiter == ',');
    return customary ? marks[0] : '\0';
  }

  double value_of(const Rows& row, int column) const {
    const Cell cell = row.cells()[column];
    if (cell.empty()) {
      refuse(row.line(),
             fmt::format("column {} is empty in this row", excerpt(header_.names[column])));
    }
    if (!table_.classes.empty()) {
      const std::string text = text_of(cell);
      const auto found = std::ranges::find(table_.classes, text);
      if (found != table_.classes.end()) return static_cast<double>(found - table_.classes.begin());
      refuse(row.line(), describe(row, column) + " is none of the `classes`" +
                             suggestion(text, table_.classes));
    }
    if (const std::optional<double> value = parse_number(cell, mark_)) return *value;
    if (is_number(cell)) {
      refuse(row.line(), fmt::format("{} is not a number with a decimal {}{}",
                                     describe(row, column), name_of(mark_), precedent_));
    }
    std::string hint = header_.chosen.size() == 1 ? "; labels that are words need `classes`" : "";
    if (header_.names.size() == 1 && table_ == TableSpec{}) hint += ", and plain text a `window`";
    if (header_.names.size() == 1 && contains(cell, ' ') &&
        is_number(cell.substr(0, cell.find(' ')))) {
      hint = R"(; columns with spaces between them need 'delimiter: " "')";
    }
    refuse(row.line(), describe(row, column) + " is not a finite number" + hint);
  }

  bool is_summary(const Rows& row) const {
    const Cell label = *std::ranges::find_if_not(row.cells(), &Cell::empty);
    return is_total(label) && !contains(table_.classes, label);
  }

  std::string_view text_;
  Header header_;
  const std::string& file_;
  const TableSpec& table_;
  char mark_ = '.';
  std::string precedent_;  // for a message: the cell that settled the mark
};

}  // namespace

bool is_text(const InputFile& file) {
  const auto is_control = [](char c) {
    return c >= 0 && c < ' ' && c != '\t' && c != '\n' && c != '\r';
  };
  return std::ranges::none_of(decode_text(file.text(0, 512)).text, is_control);
}

std::unique_ptr<Array> read_table(const InputFile& file, const SourceSpec& source,
                                  std::vector<std::string>& columns) {
  Header header = find_header(decode_text(file.text(0, kHeadBytes)).text, source);
  for (std::size_t i = 0; i < header.chosen.size(); ++i) {
    const std::string& name = header.names[header.chosen[i]];
    if (i == columns.size()) columns.push_back(name);
    if (same_word(name, columns[i])) continue;
    throw InputError(file.path(),
                     fmt::format("it has the column {} where the files before it have {}",
                                 excerpt(name), excerpt(columns[i])));
  }
  if (file.size_up_to(kMostBytes + 1) > kMostBytes) {
    throw InputError(file.path(), "a table may be at most 4 GiB; convert it to HDF5 or .npy");
  }
  const Decoded decoded = decode_text(file.text(0, kMostBytes));
  if (!decoded.whole) throw InputError(file.path(), "this UTF-16 text is cut short or damaged");
  return TableReader(decoded.text, std::move(header), source).read();
}

}  // namespace weft::io::csv
