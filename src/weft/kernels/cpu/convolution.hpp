#pragma once

#include <cstdint>
#include <memory>

#include "weft/kernels/cpu/windows.hpp"
#include "weft/kernels/kernel.hpp"

namespace weft::kernels::cpu {

// One of the three kernels that link a field, a weight and a result. Its tensors are in the order
// of the call's.
struct Convolution {
  enum class Pass : std::uint8_t { forward, grad_input, grad_weight };

  Pass pass = Pass::forward;
  WindowGeometry geometry;
  Index field_channels = 1;
  Index result_channels = 1;
  Index groups = 1;
  DType operands = DType::f32;

  static Convolution of(const Call& call);
  Index weight_size() const {
    return result_channels * (field_channels / groups) * geometry.kernel_size();
  }
};

// Takes any geometry. It works on slabs of about `slab_bytes`, through a copy of a slab's field
// with the padding written out, so oneDNN sees only whole windows and needs little scratch memory.
// Returns null if oneDNN refuses the dtype.
std::unique_ptr<Kernel> make_slab_convolution(const Convolution& conv, Index slab_bytes);

}  // namespace weft::kernels::cpu
