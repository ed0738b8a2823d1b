#pragma once

#include <cstdint>
#include <vector>

#include "weft/io/array.hpp"
#include "weft/io/pieces.hpp"
#include "weft/io/tensor.hpp"

namespace weft::io {

// Streams arrays through a staging buffer of bounded size.
class ShardReader {
 public:
  // Reads and converts this rank's box. Returns its part of the checksum of the stored values.
  std::uint64_t fill(const Array& array, const TensorShard& shard, Copy to_device);
  // Hands a range of the row-major elements to `take(data, bytes)`, if given, piece by piece.
  // Returns their checksum.
  std::uint64_t scan(const Array& array, Range elements,
                     const std::function<void(const void*, Index)>& take = {});

 private:
  std::vector<std::byte> stored_;
  std::vector<std::byte> converted_;
};

}  // namespace weft::io
