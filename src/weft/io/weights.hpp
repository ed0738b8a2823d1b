#pragma once

#include <string>
#include <vector>

#include "weft/io/checkpoint.hpp"
#include "weft/io/tensor.hpp"

namespace weft::io {

// A layer that shares a weight: PyTorch also knows `owner` (wte.weight) as `alias` (head.weight).
struct Tie {
  std::string alias;
  std::string owner;
};

// `train.init`.
struct WeightOptions {
  std::string file;
  bool strict = true;             // false accepts missing and extra names
  std::vector<std::string> skip;  // patterns of names that keep their values
  std::vector<Tie> ties;          // a file may have such a weight under either name, or both
  std::string where;
};

// Collective; errors are AgreedInputError. Fills parameters, and the buffers that the file has,
// from an HDF5 file with /params/<name> or a safetensors file. Pass all of the model's state:
// the optimiser's is left alone. Returns lines for the log: what was loaded, kept and unused.
std::vector<std::string> load_weights(const comm::World& world, const WeightOptions& options,
                                      const std::vector<TensorShard>& tensors, Copy to_device);

// Checks names and shapes as load_weights does, reading no values and not communicating. Only
// the name, section and global shape of each tensor matter. Throws InputError.
void check_weights(const WeightOptions& options, const std::vector<TensorShard>& tensors);

// Streams tensors of the checkpoint `from` into a safetensors file, verifying their checksums.
// Does not communicate.
void write_safetensors(const std::string& from, const std::string& path,
                       const std::vector<StoredTensor>& tensors);

}  // namespace weft::io
