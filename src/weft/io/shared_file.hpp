#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/io/dealer.hpp"
#include "weft/io/tensor.hpp"

namespace weft::comm {
class World;
}

namespace weft::io {

struct DatasetSpec {
  std::string path;
  DType dtype = DType::f32;
  Shape shape;
};

// The shard's memory must outlive the result.
Supply supply_of(const TensorShard& shard, Copy to_host);

// An HDF5 file that all ranks write together. Every call is collective, with agreed errors.
class SharedFile {
 public:
  // Creates the datasets, lets `body` fill them, and gives the file its name once it is on disk.
  // `extra_bytes` bounds what `body` adds through `edit`. If it throws, no file is left.
  static void create(const comm::World& world, const std::string& path,
                     const std::vector<DatasetSpec>& datasets, Index extra_bytes,
                     const std::function<void(SharedFile&)>& body);

  // Takes a supply for each dataset. Returns for each the checksum of what all ranks wrote.
  std::vector<std::uint64_t> write(const std::vector<Supply>& supplies);
  // Runs HDF5 calls on the file's identifier, which must be the same on all ranks, and flushes.
  void edit(const std::function<void(std::int64_t file)>& calls);

 private:
  struct Parts;
  explicit SharedFile(Parts& parts) : parts_(parts) {}

  Parts& parts_;
};

// Adds up each rank's part of some checksums.
void sum_checksums(const comm::World& world, std::vector<std::uint64_t>& sums);

}  // namespace weft::io
