#pragma once

#include <string>
#include <vector>

#include "weft/base/data_spec.hpp"
#include "weft/io/csv/rows.hpp"

namespace weft::io::csv {

struct Header {
  char delimiter = ',';
  Index line = 0;                  // the data follows it; without a header, 0 or that of a comment
  std::vector<std::string> names;  // of all columns; without a header, their numbers from 1
  std::vector<int> chosen;         // the source's columns, in the order of its input
};

// Finds the delimiter, the header below any titles, and the source's columns, from the first
// lines of the text. Throws InputError.
Header find_header(std::string_view text, const SourceSpec& source);

}  // namespace weft::io::csv
