#pragma once

#include <string>
#include <vector>

#include "weft/io/checkpoint.hpp"

namespace weft::train {

// Under compression, residuals and SGD's momentum have a row for each worker.

// A run may start to compress at any checkpoint, so it does not need these.
bool is_residual(const io::TensorShard& tensor);

// Collective. Fills a session's `state` from a checkpoint that may have had other workers, or no
// compression. Then the stored rows are added up and dealt out in equal shares, which keeps their
// sum, and residuals that are missing are 0. Returns lines for the log.
std::vector<std::string> load_for_workers(const comm::World& world, const std::string& file,
                                          const io::Contents& contents,
                                          const std::vector<io::TensorShard>& state);

}  // namespace weft::train
