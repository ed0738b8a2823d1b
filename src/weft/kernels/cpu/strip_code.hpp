#pragma once

#include <cstdint>
#include <vector>

#include "weft/kernels/map_plan.hpp"

// The lines of a map run on a machine with one accumulator, which holds a strip of elements in the
// CPU's vector registers. A value goes to memory only if the next step is not its only reader.
// Every tensor moves on by a strip at a time, so reading memory overlaps with the arithmetic.

namespace weft::kernels {

constexpr int kMaxStripSlots = 256;

// What a step does to the accumulator x, with the strips in its slots a and b. A "scalar" slot has
// one element.
enum class StripOp : std::uint8_t {
  none,
  widen,     // x = a, which is in bf16
  narrow,    // a = x, in bf16
  function,  // x = b = fn(a)
  neg,
  relu,
  square,
  sqrt,
  add_scaled,    // x = x + a * scalar b, with both roundings, as in the next two
  sub_scaled,    // x = x - a * scalar b
  scaled_sub,    // x = a * scalar b - x
  gate,          // x = scalar a ? x : b
  keep,          // x = a ? x : b
  keep_or_fill,  // x = a ? x : scalar b
  take_or_fill,  // x = x ? a : scalar b
  // For each function of two arguments from Fn::add on, one for each Side.
  binary,
};

// The argument of a binary function that is in slot a. The other is x.
enum class Side : std::uint8_t { right, left, right_scalar, left_scalar };

constexpr int binary_op(Fn fn, Side side) {
  return static_cast<int>(StripOp::binary) +
         4 * (static_cast<int>(fn) - static_cast<int>(Fn::add)) + static_cast<int>(side);
}

struct StripStep {
  int op = 0;  // a StripOp or a binary_op
  Fn fn = Fn::copy;
  int load = -1;  // a slot that x is read from first
  int a = -1;
  int b = -1;
  int store = -1;  // a slot that x is written to last
  Range ahead;     // the streams that it prefetches
};

// A slot that moves through a block: a tensor, or else a register.
struct StripStream {
  int slot = 0;
  int tensor = -1;
  Index place = -1;
  Index element_bytes = 0;
  bool read = false;  // before it is written, if it is
  bool written = false;
};

struct StripCode {
  // An input that is read after an output is written. If the two share their memory at a launch,
  // the steps must read a copy.
  struct Hazard {
    int input;
    int output;
  };

  std::vector<StripStep> steps;
  std::vector<StripStream> streams;  // the tensors come first
  // Of each slot in the scratch memory. A stream keeps its copies there.
  std::vector<Index> places;
  std::vector<Hazard> hazards;
  Index scratch = 0;  // with the plan's registers
};

// `strip` is in elements of `element_bytes`.
StripCode write_strip_code(const MapPlan& plan, Index strip, Index element_bytes);

}  // namespace weft::kernels
