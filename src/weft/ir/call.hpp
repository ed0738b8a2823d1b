#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"
#include "weft/ir/attrs.hpp"

namespace weft {

// A dense shard in one rank's memory.
struct TensorSpec {
  Shape shape;
  DType dtype = DType::f32;
  bool channels_last = false;
  Shape offset;        // of its first element in the global tensor
  Shape global_shape;  // of the global tensor, over all ranks and micro-batches

  // A row-major tensor that is its own global tensor.
  static TensorSpec whole(const Shape& shape, DType dtype);
  Shape strides() const { return dense_strides(shape, channels_last); }
  Index bytes() const { return volume(shape) * static_cast<Index>(size_of(dtype)); }
  Box box() const;
};

// The scalar functions of a map, on arguments a, b, c and the step's `value` v.
enum class Fn : std::uint8_t {
  constant,  // v
  copy,      // a
  neg,
  add,
  sub,
  mul,
  div,
  maximum,  // NaN if either is
  equal,    // 1 or 0
  less,     // 1 or 0
  finite,   // 1 or 0
  where,    // a != 0 ? b : c
  abs,
  exp,
  log,
  log1p,
  expm1,
  sqrt,
  sin,
  cos,
  tanh,
  sigmoid,
  relu,             // keeps NaN
  gelu,             // by the error function
  gelu_slope,       // its derivative
  gelu_tanh,        // PyTorch's approximate='tanh'
  gelu_tanh_slope,  // its derivative
};

constexpr int kFnCount = static_cast<int>(Fn::gelu_tanh_slope) + 1;

std::string_view to_string(Fn fn);
int arity(Fn fn);

// Registers 0 to n - 1 hold the n inputs, and register n + i the result of step i.
struct MapStep {
  Fn fn = Fn::copy;
  std::array<int, 3> args{-1, -1, -1};
  double value = 0;
};

struct MapOutput {
  int source = 0;  // a register
  // A reduced output has extent 1 in the dims that it combines; over no elements it gets 0 or
  // -infinity. Any other output has the map's shape.
  bool reduced = false;
  Combiner combiner = Combiner::sum;
};

// Element-wise work with optional reductions, in one pass over `shape`. Inputs broadcast as in
// NumPy. Tensors may have any dtype and either memory order; arithmetic is in f64 if one of them
// is f64, and otherwise in f32. An output that is not reduced may share its memory with an input
// of the same shape, dtype and order, even if other outputs depend on that input.
struct MapProgram {
  Shape shape;
  std::vector<MapStep> steps;
  std::vector<MapOutput> outputs;
};

// A block of one input that is copied into the output. Offsets and strides are in elements.
struct StridedCopy {
  int input = 0;
  Shape shape;
  Index from = 0;
  Shape from_strides;
  Index to = 0;
  Shape to_strides;
};

// One kernel launch on local shards. Only "map" is ever given an empty tensor.
struct Call {
  std::string kernel;
  Attrs attrs;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  MapProgram map;                   // for "map"
  std::vector<StridedCopy> copies;  // for "copy"; its flag `clear` zeroes the output first
};

}  // namespace weft
