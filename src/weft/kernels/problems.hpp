#pragma once

#include <array>
#include <cstdint>

#include "weft/ir/call.hpp"

// The calls that each back end has its own kernels for, checked and reduced to their sizes.

namespace weft::kernels {

// c[batch, m, n] = a[batch, m, k] b[batch, k, n] + bias[n], all dense.
struct Product {
  Index batch = 1;
  Index m = 1;
  Index n = 1;
  Index k = 1;
  bool transpose_a = false;
  bool transpose_b = false;
  bool bias = false;
  DType operands = DType::f32;  // once they are rounded
  bool epilogue = false;        // see ops/epilogue.hpp

  static Product of(const Call& call);
};

// Sliding windows in the local indices of two shards: one of the field (x or dx), and one of the
// result (y or dy), which has a position for each window.

// Window o covers the field at o * stride - before + j * dilation. On shards, the padding on
// either side may be negative, or wider than a window.
struct WindowDim {
  Index field = 1;
  Index result = 1;
  Index kernel = 1;
  Index stride = 1;
  Index dilation = 1;
  Index before = 0;

  constexpr Index span(Index windows = 1) const {
    return (windows - 1) * stride + (kernel - 1) * dilation + 1;
  }
  Index after() const { return span(result) - before - field; }
};

struct WindowGeometry {
  Index batch = 1;
  int ndim = 1;
  std::array<WindowDim, 3> dims;  // the last `ndim` are real, and the others have extent 1

  static WindowGeometry of(const Attrs& attrs, const TensorSpec& field, const TensorSpec& result);
  // These count positions in one sample.
  constexpr Index field_size() const { return dims[0].field * dims[1].field * dims[2].field; }
  constexpr Index result_size() const { return dims[0].result * dims[1].result * dims[2].result; }
  constexpr Index kernel_size() const { return dims[0].kernel * dims[1].kernel * dims[2].kernel; }
};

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
  // Puts what belongs to each tensor in the order of the call's: its inputs, then its output.
  template <class T>
  std::array<T, 3> in_call_order(const T& field, const T& weight, const T& result) const {
    if (pass == Pass::forward) return {field, weight, result};
    if (pass == Pass::grad_input) return {result, weight, field};
    return {field, result, weight};
  }
  Index weight_size() const {
    return result_channels * (field_channels / groups) * geometry.kernel_size();
  }
};

// Of "recurrent" or "recurrent_grad".
struct Recurrence {
  explicit Recurrence(const Call& call);

  DType dtype;
  Index batch, times, width, gates;  // `gates` counts elements
  bool gru, reverse, backward;
};

// Of "attention" or "attention_grad".
struct AttentionProblem {
  explicit AttentionProblem(const Call& call);

  TensorSpec q;
  Index batch, queries, groups, heads, d, keys;
  bool causal;
  double dropout;
  std::uint64_t name_hash;
  bool backward;
  int lengths;  // the place of that input, or -1
};

}  // namespace weft::kernels
