#include "weft/io/csv/rows.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "weft/base/text.hpp"

namespace weft::io::csv {
namespace {

bool is_break(char c) { return c == '\n' || c == '\r'; }

Index line_breaks(std::string_view text) {
  Index count = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (is_break(text[i]) && text.substr(i, 2) != "\r\n") ++count;
  }
  return count;
}

// Of the quote that `text` starts with.
std::size_t closing_quote(std::string_view text) {
  std::size_t at = text.find('"', 1);
  while (at != std::string_view::npos && text.substr(at, 2) == "\"\"") at = text.find('"', at + 2);
  return at;
}

}  // namespace

bool Rows::is_space(char c) const { return c == ' ' || (c == '\t' && delimiter_ != '\t'); }

std::size_t Rows::end_of_cell(std::size_t from) const {
  while (from < rest_.size() && rest_[from] != delimiter_ && !is_break(rest_[from])) ++from;
  return from;
}

Cell Rows::trimmed(Cell cell) const {
  while (!cell.empty() && (is_space(cell.front()) || cell.starts_with(kNoBreakSpace))) {
    cell.remove_prefix(is_space(cell.front()) ? 1 : kNoBreakSpace.size());
  }
  while (!cell.empty() && (is_space(cell.back()) || cell.ends_with(kNoBreakSpace))) {
    cell.remove_suffix(is_space(cell.back()) ? 1 : kNoBreakSpace.size());
  }
  return cell;
}

Cell Rows::take_cell() {
  while (!rest_.empty() && is_space(rest_.front())) rest_.remove_prefix(1);
  const std::size_t close = rest_.starts_with('"') ? closing_quote(rest_) : 0;
  if (close == std::string_view::npos) {
    fault_ = "a quote in this row is never closed";
    return {};
  }
  Cell cell = rest_.substr(0, end_of_cell(close));
  rest_.remove_prefix(cell.size());
  if (close > 0) {
    const Index breaks = line_breaks(cell);
    next_line_ += breaks;
    // Many writers of TSV never quote, so there a stray quote may seem to close rows later.
    const bool spans_rows = breaks > 0 && delimiter_ == '\t' && contains(cell, '\t');
    if (!spans_rows && trimmed(cell.substr(close + 1)).empty()) {
      cell = cell.substr(1, close - 1);
    } else if (breaks > 0) {
      // The quote that seemed to close it opens a cell of a later row.
      fault_ = "a quote in this row is not closed at the end of its cell";
    }
  }
  return trimmed(cell);
}

bool Rows::next() {
  extent_ = 0;
  while (extent_ == 0 && !rest_.empty() && fault_.empty()) {
    cells_.clear();
    line_ = next_line_;
    // That is how a missing value is written in a table of one column.
    if (rest_.starts_with("\"\"") && (rest_.size() == 2 || is_break(rest_[2]))) extent_ = 1;
    for (bool more = true; more && fault_.empty();) {
      if (length(cells_) == kMostCells) {
        fault_ = fmt::format("this row has more than {} cells", kMostCells);
      }
      cells_.push_back(take_cell());
      if (!cells_.back().empty()) extent_ = length(cells_);
      more = rest_.starts_with(delimiter_);
      if (!rest_.empty()) rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : 1);
    }
    if (delimiter_ == ' ') cells_.resize(extent_);
    ++next_line_;
  }
  return extent_ > 0 && fault_.empty();
}

std::string text_of(Cell cell) {
  std::string text;
  for (std::size_t i = 0; i < cell.size(); ++i) {
    const bool no_break = cell.substr(i, 2) == kNoBreakSpace;
    const char c = no_break || is_break(cell[i]) || cell[i] == '\t' ? ' ' : cell[i];
    if (no_break || cell.substr(i, 2) == "\"\"") ++i;
    if (c != ' ' || (!text.empty() && text.back() != ' ')) text += c;
  }
  if (text.ends_with(' ')) text.pop_back();
  return text;
}

bool same_word(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower, lower);
}

}  // namespace weft::io::csv
