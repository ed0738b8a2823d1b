#pragma once

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft::comm {

// out[i] = left[i] combined with right[i]. `out` may be either operand itself, but may not overlap
// one in part. The maximum of anything and NaN is NaN.
using CombineLoop = void (*)(void* out, const void* left, const void* right, Index count);

// Throws for bf16, which would be rounded again at every hop of a reduction.
CombineLoop combine_loop(DType dtype, Combiner combiner);

}  // namespace weft::comm
