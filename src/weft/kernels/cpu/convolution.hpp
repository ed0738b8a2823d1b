#pragma once

#include <memory>

#include "weft/kernels/cpu/windows.hpp"
#include "weft/kernels/kernel.hpp"

namespace weft::kernels::cpu {

// Takes any geometry. It works on slabs of about `slab_bytes`, through a copy of a slab's field
// with the padding written out, so oneDNN sees only whole windows and needs little scratch memory.
// Returns null if oneDNN refuses the dtype.
std::unique_ptr<Kernel> make_slab_convolution(const Convolution& conv, Index slab_bytes);

}  // namespace weft::kernels::cpu
