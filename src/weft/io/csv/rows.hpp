#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/base/shape.hpp"

namespace weft::io::csv {

// Without the spaces and quotes around it. Quotes inside are still doubled.
using Cell = std::string_view;

constexpr Index kMostCells = Index{1} << 18;

// Cuts delimited text into rows of cells, and passes over rows in which all are empty.
class Rows {
 public:
  Rows(std::string_view text, char delimiter) : rest_(text), delimiter_(delimiter) {}

  // False at the end of the text, and at a fault.
  bool next();

  const std::vector<Cell>& cells() const { return cells_; }
  // The number of cells up to the last that is not empty.
  int extent() const { return extent_; }
  // Where the row starts, counted from 1.
  Index line() const { return line_; }
  // Why the row that starts there cannot be read, or nothing.
  const std::string& fault() const { return fault_; }

 private:
  bool is_space(char c) const;
  std::size_t end_of_cell(std::size_t from) const;
  Cell trimmed(Cell cell) const;
  Cell take_cell();

  std::string_view rest_;
  char delimiter_;
  std::vector<Cell> cells_;
  int extent_ = 0;
  Index line_ = 0;
  Index next_line_ = 1;
  std::string fault_;
};

// With doubled quotes made single, and each run of spaces and line breaks made one space.
std::string text_of(Cell cell);

constexpr char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

// Ignores the case of ASCII letters.
bool same_word(std::string_view a, std::string_view b);

}  // namespace weft::io::csv
