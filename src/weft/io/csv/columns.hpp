#pragma once

#include <string>
#include <vector>

#include "weft/base/data_spec.hpp"

namespace weft::io::csv {

// Where several fit a table equally well, the first is taken.
constexpr std::string_view kDelimiters = "\t;|,";

// The places among `names` of a source's columns, or nothing if one is missing. Their order never
// depends on the file's: the matches of a pattern are sorted by name.
std::vector<int> find_columns(const std::vector<std::string>& names, const SourceSpec& source);

std::string why_no_columns(const std::vector<std::string>& names, const SourceSpec& source);

// Where the names that a table gave do not stand for those that `earlier` gave the same input, or
// -1. Other names count as the same if the deck chose them on purpose.
int stray_column(const TableSpec& table, const std::vector<std::string>& names,
                 const TableSpec& earlier, const std::vector<std::string>& earlier_names);

}  // namespace weft::io::csv
