#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <string>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft::io {

// A file has a group for each: /params, /buffers and /optimizer.
enum class Section : std::uint8_t { params, buffers, optimizer };

// This rank's part of a global tensor, dense and row-major. Collective calls take the same
// tensors in the same order on every rank, and the boxes of one replica number tile the tensor.
struct TensorShard {
  std::string name;
  Section section = Section::params;
  DType dtype = DType::f32;
  Shape global_shape;
  bool held = false;  // if not, the members below mean nothing; `box` may also be empty
  Box box;
  int replica = 0;  // of the `replicas` ranks that hold this box
  int replicas = 1;
  void* data = nullptr;
};

// A shard's `data` is touched only through such a function, a bounded piece at a time, so it may
// be device memory: pass kernels::copy_to_host to write and kernels::copy_to_device to read.
using Copy = void (*)(void* to, const void* from, std::size_t bytes);

inline void host_copy(void* to, const void* from, std::size_t bytes) {
  std::memcpy(to, from, bytes);
}

}  // namespace weft::io
