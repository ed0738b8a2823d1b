#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "weft/io/array.hpp"
#include "weft/io/file_pattern.hpp"

namespace weft::io {

// The arrays of these files, end to end along dim 0. Their other dims must agree; their element
// types need not. Only a few files are open at a time. Every array has a dim 0.
std::unique_ptr<Array> concatenate(std::vector<MatchedFile>& files,
                                   const std::function<std::unique_ptr<Array>(MatchedFile&)>& open);

}  // namespace weft::io
