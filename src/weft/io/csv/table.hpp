#pragma once

#include <memory>

#include "weft/base/data_spec.hpp"
#include "weft/io/array.hpp"

namespace weft::io::csv {

bool is_text(const InputFile& file);

// The source's columns of a CSV or TSV file, as an array [rows, columns] that is held in memory.
std::unique_ptr<Array> read_table(const InputFile& file, const SourceSpec& source);

}  // namespace weft::io::csv
