#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/base/data_spec.hpp"
#include "weft/io/array.hpp"
#include "weft/io/file_pattern.hpp"
#include "weft/io/ragged.hpp"

namespace weft::io {

// The array of a source with these files, with the samples on dim 0. The contents decide the
// format: HDF5, .npy, IDX or a table, or under `window` also bare tokens; all but HDF5 may be
// compressed with gzip. Like the next, it fills in how many samples each file has. `columns`
// gets the names of a table's.
std::unique_ptr<Array> open_data_files(const SourceSpec& source, std::vector<MatchedFile>& files,
                                       std::vector<std::string>& columns);

// The sequences of a ragged input, from HDF5 files: the datasets `values` and `offsets` of a
// group, or the two that the source names.
std::unique_ptr<RaggedArray> open_ragged_files(const SourceSpec& source,
                                               std::vector<MatchedFile>& files, Index longest);

// The source that reads another file the way `source` reads its own. The dataset's name is kept
// if that file has it, the columns if it is a table, and the window if it is a flat sequence.
// Unless empty, `part` is another dataset, or other columns with commas between them.
SourceSpec for_another_file(SourceSpec source, const std::string& file, const std::string& part);

}  // namespace weft::io
