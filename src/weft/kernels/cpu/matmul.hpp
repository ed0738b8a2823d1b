#pragma once

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft::kernels::cpu {

// c[batch, m, n] = a[batch, m, k] b[batch, k, n] + bias[n], all dense.
struct Product {
  Index batch = 1;
  Index m = 1;
  Index n = 1;
  Index k = 1;
  bool transpose_a = false;
  bool transpose_b = false;
  bool bias = false;
  DType operands = DType::f32;
};

}  // namespace weft::kernels::cpu
