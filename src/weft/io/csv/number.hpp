#pragma once

#include <optional>

#include "weft/io/csv/rows.hpp"

namespace weft::io::csv {

// A finite number as a spreadsheet or a program writes it, with this decimal mark: '.' or ','.
// The other one, a space or an apostrophe may group thousands. Also 12%, 1.5D+03, TRUE and FALSE.
std::optional<double> parse_number(Cell cell, char mark);

// With either mark.
bool is_number(Cell cell);

}  // namespace weft::io::csv
