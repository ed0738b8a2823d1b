#include <bit>

#include "weft/kernels/device.hpp"
#include "weft/kernels/gpu/forms/launch.hpp"
#include "weft/kernels/gpu/map_pass.hpp"
#include "weft/kernels/map_blocks.hpp"
#include "weft/kernels/map_functions.hpp"

namespace weft::kernels::gpu {
namespace {

// A pass with the memory of one launch.
struct BoundPass {
  PassGrid grid;
  int fast_lane_bits = 0;  // of the lanes along axis 0
  const PassInstruction* instructions = nullptr;
  const PassAccess* accesses = nullptr;
  void* data[kMaxPassTensors] = {};
};

template <class T>
struct alignas(16) Columns {
  T at[kColumns];
};

template <class T>
WEFT_INLINE T join(Combiner combiner, T a, T b) {
  return combiner == Combiner::sum ? Sum::join(a, b) : Max::join(a, b);
}

template <class T>
WEFT_INLINE T identity(Combiner combiner) {
  return static_cast<T>(combiner == Combiner::sum ? Sum::kIdentity : Max::kIdentity);
}

// A register holds a word unchanged: an f32 as its bits, and an f64 as its value.
template <class T>
WEFT_INLINE T from_word(std::uint32_t word) {
  if constexpr (std::is_same_v<T, float>) return std::bit_cast<float>(word);
  if constexpr (std::is_same_v<T, double>) return word;
}
WEFT_INLINE std::uint32_t to_word(float value) { return std::bit_cast<std::uint32_t>(value); }
WEFT_INLINE std::uint32_t to_word(double value) { return static_cast<std::uint32_t>(value); }

// The work of one lane. Loops have constant bounds, so that its arrays can stay in registers.
template <class T>
class Lane {
 public:
  WEFT_INLINE Lane(const BoundPass& pass, void* scratch, Index team, int lane)
      : pass_(pass), grid_(pass.grid), lanes_(grid_.kept_lanes * grid_.reduced_lanes) {
    auto* const registers = static_cast<Columns<T>*>(scratch);
    registers_ = registers + lane;
    totals_ = reinterpret_cast<double*>(registers + grid_.registers * lanes_) + lane;
    const int fast = lane & ((1 << pass.fast_lane_bits) - 1);
    const int slow = lane >> pass.fast_lane_bits;
    reduced_lane_ = grid_.reduced[0] ? fast : slow;
    part_ = grid_.parts.peel(team);
    kept_ = team * grid_.kept_lanes + (grid_.reduced[0] ? slow : fast);
  }

  WEFT_INLINE void interpret() {
    for (int t = 0; t < grid_.totals; ++t) {
      for (int c = 0; c < kColumns; ++c) total(t, c) = identity<double>(pass_.accesses[t].combiner);
    }
    if (kept_ >= grid_.kept_points) return;
    const Index stride = grid_.parts.value() * grid_.reduced_lanes;
    for (Index point = part_ * grid_.reduced_lanes + reduced_lane_; point < grid_.reduced_points;
         point += stride) {
      locate(point);
      for (int i = 0; i < grid_.instructions; ++i) execute(pass_.instructions[i]);
    }
  }

  // One level of the tree over the reduced lanes.
  WEFT_INLINE void gather(int distance) {
    if (reduced_lane_ >= distance) return;
    const int other = grid_.reduced[0] ? distance : distance * grid_.kept_lanes;
    for (int t = 0; t < grid_.totals; ++t) {
      for (int c = 0; c < (grid_.reduced[0] ? 1 : kColumns); ++c) {
        double* own = &total(t, c);
        *own = join(pass_.accesses[t].combiner, *own, own[other]);
      }
    }
  }

  WEFT_INLINE void write_totals() {
    if (reduced_lane_ > 0 || kept_ >= grid_.kept_points) return;
    locate(0);
    for (int t = 0; t < grid_.totals; ++t) {
      const PassAccess& access = pass_.accesses[t];
      with_elements(access.dtype, pass_.data[access.tensor], [&]<class Element>(Element* data) {
        Element* out = data + part_ * access.part_stride;
        each_column(access, [&](int c, Index at) {
          if (c == 0 || !grid_.reduced[0]) out[at] = convert<Element>(total(t, c));
        });
      });
    }
  }

 private:
  using Kind = PassInstruction::Kind;

  // Scratch memory is small, so its indices stay in 32 bits.
  WEFT_INLINE double& total(int t, int c) const {
    const int at = (t * kColumns + c) * lanes_;
    return totals_[at];
  }
  WEFT_INLINE Columns<T>& held(int index) const {
    const int at = index * lanes_;
    return registers_[at];
  }

  WEFT_INLINE void locate(Index reduced) {
    Index kept = kept_;
    for (int d = 0; d < kMaxDims; ++d) {
      if (d == grid_.depth) break;
      Index rest = grid_.reduced[d] ? reduced : kept;
      position_[d] = grid_.extents[d].peel(rest);
      reduced = grid_.reduced[d] ? rest : reduced;
      kept = grid_.reduced[d] ? kept : rest;
    }
    const Index in_warp = position_[0] & (kWarp - 1);
    position_[0] = (position_[0] - in_warp) * kColumns + in_warp;
    columns_ = 0;
    for (int c = 0; c < kColumns; ++c) {
      columns_ += position_[0] + c * grid_.column_step < grid_.width ? 1 : 0;
    }
  }

  // Calls body(column, place in the tensor) for the columns that exist.
  template <class Body>
  WEFT_INLINE void each_column(const PassAccess& access, const Body& body) const {
    Index first = 0;
    for (int d = 0; d < kMaxDims; ++d) {
      if (d == grid_.depth) break;
      first += position_[d] * access.strides[d];
    }
    const Index step = grid_.column_step * access.strides[0];
    for (int c = 0; c < kColumns; ++c) {
      if (c < columns_) body(c, first + c * step);
    }
  }

  WEFT_INLINE Columns<T> argument(const PassInstruction& instruction, int a) const {
    const std::int8_t source = instruction.args[a];
    if (source >= 0) return held(source);
    Columns<T> value = latest_;
    if (source == PassInstruction::kImmediate) {
      for (T& element : value.at) element = static_cast<T>(instruction.immediate);
    }
    return value;
  }

  WEFT_INLINE void execute(const PassInstruction instruction) {
    const Columns<T> a = argument(instruction, 0);
    if (instruction.kind == Kind::compute) {
      const Columns<T> b = argument(instruction, 1);
      const Columns<T> c = argument(instruction, 2);
      latest_ = a;
      const MapInstruction function{.fn = instruction.fn};
      Operands<T>{function, kColumns, a.at, b.at, c.at, latest_.at}.compute();
    } else if (instruction.kind == Kind::load) {
      load(pass_.accesses[instruction.access]);
    } else if (instruction.kind == Kind::store) {
      store(pass_.accesses[instruction.access], a);
    } else {
      reduce(instruction.access, a);
    }
    if (instruction.result >= 0) held(instruction.result) = latest_;
  }

  WEFT_INLINE void load(const PassAccess& access) {
    void* const tensor = pass_.data[access.tensor];
    if (access.word >= 0) {
      const std::uint32_t* words = static_cast<const std::uint32_t*>(tensor) + access.word;
      return each_column(access, [&](int c, Index at) { latest_.at[c] = from_word<T>(words[at]); });
    }
    with_elements(access.dtype, tensor, [&]<class Element>(Element* data) {
      // All loads are under way before the first is waited for.
      Element elements[kColumns] = {};
      each_column(access, [&](int c, Index at) { elements[c] = data[at]; });
      for (int c = 0; c < kColumns; ++c) latest_.at[c] = convert<T>(elements[c]);
    });
  }

  WEFT_INLINE void store(const PassAccess& access, const Columns<T>& value) const {
    void* const tensor = pass_.data[access.tensor];
    if (access.word >= 0) {
      std::uint32_t* words = static_cast<std::uint32_t*>(tensor) + access.word;
      return each_column(access, [&](int c, Index at) { words[at] = to_word(value.at[c]); });
    }
    with_elements(access.dtype, tensor, [&]<class Element>(Element* data) {
      each_column(access, [&](int c, Index at) { data[at] = convert<Element>(value.at[c]); });
    });
  }

  WEFT_INLINE void reduce(int t, const Columns<T>& value) const {
    const Combiner combiner = pass_.accesses[t].combiner;
    T across = identity<T>(combiner);
    for (int c = 0; c < kColumns; ++c) {
      if (c >= columns_) continue;
      if (grid_.reduced[0]) {
        across = join(combiner, across, value.at[c]);
      } else {
        total(t, c) = join<double>(combiner, total(t, c), value.at[c]);
      }
    }
    if (grid_.reduced[0]) total(t, 0) = join<double>(combiner, total(t, 0), across);
  }

  const BoundPass& pass_;
  const PassGrid& grid_;
  int lanes_;
  // Both are interleaved with those of the other lanes, which avoids bank conflicts.
  Columns<T>* registers_;
  double* totals_;
  int reduced_lane_;
  Index part_;
  Index kept_;
  Index position_[kMaxDims] = {};
  int columns_ = 0;
  Columns<T> latest_ = {};
};

template <class T>
struct PassTeams {
  static constexpr char kLabel[] = "weft.map";

  BoundPass pass;

  WEFT_INLINE void operator()(const Team& team, Index index) const {
    team.phase([&](int lane) { Lane<T>(pass, team.scratch(), index, lane).interpret(); });
    if (pass.grid.totals == 0) return;
    for (int distance = pass.grid.reduced_lanes / 2; distance > 0; distance /= 2) {
      team.phase([&](int lane) { Lane<T>(pass, team.scratch(), index, lane).gather(distance); });
    }
    team.phase([&](int lane) { Lane<T>(pass, team.scratch(), index, lane).write_totals(); });
  }
};

template <class T>
class PassKernel final : public Kernel {
 public:
  explicit PassKernel(const MapPass& pass)
      : instructions_(upload(pass.instructions)),
        accesses_(upload(pass.accesses)),
        lane_bytes_(pass.lane_bytes()) {
    const PassGrid& grid = pass.grid;
    const int fast_lanes = grid.reduced[0] ? grid.reduced_lanes : grid.kept_lanes;
    teams_.pass = {grid, std::countr_zero(static_cast<unsigned>(fast_lanes)),
                   reinterpret_cast<const PassInstruction*>(instructions_.data()),
                   reinterpret_cast<const PassAccess*>(accesses_.data())};
  }

  void run(const Launch& launch) override {
    std::copy(launch.outputs.begin(), launch.outputs.end(),
              std::copy(launch.inputs.begin(), launch.inputs.end(), teams_.pass.data));
    const PassGrid& grid = teams_.pass.grid;
    const int lanes = grid.kept_lanes * grid.reduced_lanes;
    for_each_team(ceil_div(grid.kept_points, grid.kept_lanes) * grid.parts.value(), lanes,
                  lanes * lane_bytes_, teams_);
  }

 private:
  Buffer instructions_;
  Buffer accesses_;
  std::size_t lane_bytes_;
  PassTeams<T> teams_;
};

}  // namespace

std::unique_ptr<Kernel> make_pass_kernel(const MapPass& pass) {
  if (pass.arithmetic == DType::f64) return std::make_unique<PassKernel<double>>(pass);
  return std::make_unique<PassKernel<float>>(pass);
}

}  // namespace weft::kernels::gpu
