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
  // Adds to the finished file through its HDF5 identifier, on one rank and under the HDF5 lock.
  struct Annotation {
    Index text_bytes;
    std::function<void(std::int64_t file)> add;
  };

  // Creates the datasets, lets `fill` write them, and gives the file its name once it is on disk.
  // After an error no file is left.
  static void create(const comm::World& world, const std::string& path,
                     const std::vector<DatasetSpec>& datasets,
                     const std::function<void(SharedFile&)>& fill,
                     const Annotation& annotation = {});

  // Takes a supply for each dataset. Returns for each the checksum of what all ranks wrote.
  std::vector<std::uint64_t> write(const std::vector<Supply>& supplies);

 private:
  struct Parts;
  explicit SharedFile(Parts& parts) : parts_(parts) {}

  Parts& parts_;
};

// Adds up each rank's part of some checksums.
void sum_checksums(const comm::World& world, std::vector<std::uint64_t>& sums);

}  // namespace weft::io
