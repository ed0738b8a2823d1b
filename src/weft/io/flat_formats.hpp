#pragma once

#include <memory>

#include "weft/io/array.hpp"

// The formats that hold one dense array, after a header or none.
namespace weft::io {

// Each gives null for a file that does not start as its format does.
std::unique_ptr<Array> try_npy(const std::shared_ptr<const InputFile>& file);
std::unique_ptr<Array> try_idx(const std::shared_ptr<const InputFile>& file);

// Unsigned and little-endian.
std::unique_ptr<Array> open_tokens(const std::shared_ptr<const InputFile>& file, int element_bytes);

}  // namespace weft::io
