#pragma once

#include <memory>

#include "weft/base/data_spec.hpp"
#include "weft/io/array.hpp"

namespace weft::io::csv {

bool is_text(const InputFile& file);

// The source's columns of a CSV or TSV file, as an array [rows, columns] that is held in memory.
// `columns` gets their names. If it has those of an earlier file, they must be the same.
std::unique_ptr<Array> read_table(const InputFile& file, const SourceSpec& source,
                                  std::vector<std::string>& columns);

}  // namespace weft::io::csv
