#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "weft/kernels/gpu/nest.hpp"
#include "weft/kernels/kernel.hpp"

// On a GPU a map is interpreted by each thread, on a few columns of the innermost loop at once.
// Those lie a warp apart, so that loads are coalesced whatever the alignment of a row. A pass makes
// the outputs that are reduced over one set of loops; most maps need only one.

namespace weft::kernels::gpu {

constexpr int kWarp = 32;
constexpr int kColumns = 4;  // of a thread
constexpr int kMaxPassTensors = 64;

// Sixteen bytes, which a thread fetches in one load.
struct alignas(16) PassInstruction {
  enum class Kind : std::uint8_t { load, compute, store, reduce };

  // An argument is a register in the team's scratch memory, or one of these.
  static constexpr std::int8_t kUnused = -1;
  static constexpr std::int8_t kLatest = -2;  // the result of the latest load or function
  static constexpr std::int8_t kImmediate = -3;

  Kind kind = Kind::compute;
  Fn fn = Fn::copy;
  std::int8_t args[3] = {kUnused, kUnused, kUnused};
  std::int8_t result = kUnused;  // a register, unless only the next instructions read it
  std::uint8_t access = 0;       // the first accesses are those of the reduced outputs
  double immediate = 0;
};

// One way to walk a tensor.
struct PassAccess {
  Index strides[kMaxDims] = {};  // along each axis
  int tensor = 0;                // inputs come first, then outputs
  DType dtype = DType::f32;
  // Integers that must not be rounded move as unconverted 32-bit words; this is which of them.
  int word = -1;
  Combiner combiner = Combiner::sum;
  Index part_stride = 0;
};

// Axis 0 is the innermost loop, counted in the columns that threads start at. The points of the
// kept axes are divided among teams and `kept_lanes`, and those of the reduced axes among `parts`
// and `reduced_lanes`. None of it depends on the device, and so neither does any sum.
struct PassGrid {
  int depth = 0;
  Divisor extents[kMaxDims];
  bool reduced[kMaxDims] = {};
  Index width = 1;  // of the innermost loop
  Index column_step = 1;

  Index kept_points = 1;
  Index reduced_points = 1;
  int kept_lanes = 1;
  int reduced_lanes = 1;
  Divisor parts;

  int instructions = 0;
  int registers = 0;
  int totals = 0;  // reduced outputs
};

struct MapPass {
  PassGrid grid;
  std::vector<PassInstruction> instructions;
  std::vector<PassAccess> accesses;
  DType arithmetic = DType::f32;

  // The scratch memory of each lane.
  std::size_t lane_bytes() const {
    return kColumns * (grid.registers * size_of(arithmetic) + grid.totals * sizeof(double));
  }
};

// Fills in the instructions and accesses that make the given outputs of a call.
void write_pass(const Call& call, const std::vector<Loop>& loops, const std::vector<int>& outputs,
                MapPass& pass);

// Takes all the tensors of the call.
std::unique_ptr<Kernel> make_pass_kernel(const MapPass& pass);

}  // namespace weft::kernels::gpu
