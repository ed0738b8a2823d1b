#pragma once

#include <memory>
#include <string>

#include "weft/base/data_spec.hpp"
#include "weft/io/array.hpp"
#include "weft/io/ragged.hpp"

namespace weft::io {

// The array of a file source, with the samples on dim 0. The contents decide the format: HDF5,
// .npy or IDX, or under `window` also bare tokens; all but HDF5 may be compressed with gzip.
std::unique_ptr<Array> open_data_file(const SourceSpec& source);

// The sequences of a ragged input, from an HDF5 file: the datasets `values` and `offsets` of a
// group, or the two that the source names.
std::unique_ptr<RaggedArray> open_ragged_file(const SourceSpec& source, Index longest);

// The source that reads another file the way `source` reads its own. The dataset's name is kept
// if that file has it, and the window if that file is a flat sequence.
SourceSpec for_another_file(SourceSpec source, const std::string& file, const std::string& dataset);

}  // namespace weft::io
