// Kernels that move or make elements: copies, positions and random numbers.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "weft/kernels/gpu/forms/launch.hpp"
#include "weft/kernels/gpu/nest.hpp"
#include "weft/kernels/gpu/parts.hpp"
#include "weft/kernels/gpu/step_mask.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/map_blocks.hpp"
#include "weft/kernels/random_values.hpp"

namespace weft::kernels::gpu {
namespace {

// The arrays of a copy's loops.
constexpr int kTo = 0, kFrom = 1;

template <class To, class From>
WEFT_INLINE To carry(From value) {
  if constexpr (std::is_same_v<To, From>) {
    return value;
  } else {
    return convert<To>(value);
  }
}

// Elements that move in one load or store.
template <class T, int kCount>
struct alignas(std::min<std::size_t>(kCount * sizeof(T), kTensorAlignment)) Packet {
  T at[kCount];
};

template <class From, class To, int kCount>
class PacketCopy {
 public:
  static constexpr char kLabel[] = "weft.copy";

  PacketCopy(const StridedCopy& copy, const std::vector<Loop>& loops)
      : nest_(loops), first_from_(copy.from), first_to_(copy.to) {}

  Index count() const { return nest_.count(); }

  void bind(const Launch& launch) {
    const auto address = [](void* data) { return reinterpret_cast<std::uintptr_t>(data); };
    require((address(launch.inputs[0]) | address(launch.outputs[0])) % kTensorAlignment == 0,
            "tensors are aligned");
    from_ = static_cast<const From*>(launch.inputs[0]) + first_from_;
    to_ = static_cast<To*>(launch.outputs[0]) + first_to_;
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index i) const {
    const auto offsets = nest_[i];
    const auto in = *reinterpret_cast<const Packet<From, kCount>*>(from_ + offsets.in[kFrom]);
    Packet<To, kCount> out;
    for (int e = 0; e < kCount; ++e) out.at[e] = carry<To>(in.at[e]);
    *reinterpret_cast<Packet<To, kCount>*>(to_ + offsets.in[kTo]) = out;
  }

 private:
  Nest<2> nest_;
  Index first_from_, first_to_;
  const From* from_ = nullptr;
  To* to_ = nullptr;
};

constexpr int kEdge = kWarp;

// A team turns a square in its scratch memory, so that it both reads and writes whole lines. The
// output is adjacent along the columns, and the input along the rows.
template <class From, class To>
struct SquareCopy {
  static constexpr char kLabel[] = "weft.transpose";
  static constexpr int kLanes = 256;
  static constexpr int kPitch = kEdge + 1;  // puts a column in different banks
  static constexpr int kRow = 2, kColumn = 3;

  Nest<4> squares;  // also gives a square's first row and column
  Index rows, columns, to_row_stride, from_column_stride;
  const From* from = nullptr;
  To* to = nullptr;

  WEFT_INLINE void operator()(const Team& team, Index index) const {
    const auto corner = squares[index];
    const Index rows_left = rows - corner.in[kRow];
    const Index columns_left = columns - corner.in[kColumn];
    From* square = static_cast<From*>(team.scratch());
    team.phase([&](int lane) {
      const int r = lane % kEdge;
      for (int c = lane / kEdge; c < kEdge; c += kLanes / kEdge) {
        if (r >= rows_left || c >= columns_left) continue;
        square[r * kPitch + c] = from[corner.in[kFrom] + c * from_column_stride + r];
      }
    });
    team.phase([&](int lane) {
      const int c = lane % kEdge;
      for (int r = lane / kEdge; r < kEdge; r += kLanes / kEdge) {
        if (r >= rows_left || c >= columns_left) continue;
        to[corner.in[kTo] + r * to_row_stride + c] = carry<To>(square[r * kPitch + c]);
      }
    });
  }
};

template <class From, class To>
class TransposeKernel final : public Kernel {
 public:
  using Body = SquareCopy<From, To>;

  TransposeKernel(const StridedCopy& copy, const std::vector<Loop>& loops, int row_loop)
      : body_{Nest<4>(over_squares(loops, row_loop)), loops[row_loop].extent, loops.back().extent,
              loops[row_loop].strides[kTo], loops.back().strides[kFrom]},
        first_from_(copy.from),
        first_to_(copy.to) {}

  void run(const Launch& launch) override {
    body_.from = static_cast<const From*>(launch.inputs[0]) + first_from_;
    body_.to = static_cast<To*>(launch.outputs[0]) + first_to_;
    for_each_team(body_.squares.count(), Body::kLanes, sizeof(From) * kEdge * Body::kPitch, body_);
  }

 private:
  static std::vector<Loop> over_squares(std::vector<Loop> loops, int row_loop) {
    for (Loop& loop : loops) loop.strides.resize(4, 0);
    loops[row_loop].strides[Body::kRow] = 1;
    loops.back().strides[Body::kColumn] = 1;
    for (Loop* loop : {&loops[row_loop], &loops.back()}) {
      loop->extent = ceil_div(loop->extent, kEdge);
      for (Index& stride : loop->strides) stride *= kEdge;
    }
    return loops;
  }

  Body body_;
  Index first_from_, first_to_;
};

bool fits_packets(const StridedCopy& copy, const std::vector<Loop>& loops, Index count) {
  const auto whole = [=](Index n) { return n % count == 0; };
  return loops.back().strides == Shape{1, 1} && whole(loops.back().extent) && whole(copy.from) &&
         whole(copy.to) && std::all_of(loops.begin(), loops.end() - 1, [&](const Loop& loop) {
           return whole(loop.strides[kTo]) && whole(loop.strides[kFrom]);
         });
}

template <class From, class To>
std::unique_ptr<Kernel> make_typed_copy(const StridedCopy& copy) {
  constexpr int kPacket = 4;
  constexpr Index kLeastEdge = 8;
  std::vector<Loop> loops =
      nest_loops(copy.shape, copy.to_strides, {copy.to_strides, copy.from_strides});
  Loop& last = loops.back();
  if (fits_packets(copy, loops, kPacket)) {
    last = {last.extent / kPacket, {kPacket, kPacket}};
    return std::make_unique<BodyKernel<PacketCopy<From, To, kPacket>>>(copy, loops);
  }
  const bool strided = last.strides[kTo] == 1 && last.strides[kFrom] > 1;
  for (int l = 0; strided && l + 1 < length(loops); ++l) {
    if (loops[l].strides[kFrom] == 1 && std::min(loops[l].extent, last.extent) >= kLeastEdge) {
      return std::make_unique<TransposeKernel<From, To>>(copy, loops, l);
    }
  }
  return std::make_unique<BodyKernel<PacketCopy<From, To, 1>>>(copy, loops);
}

// Walks a shard in the order of its memory, in runs of up to four elements that follow each other
// in the global tensor. A run needs one block of random words, or two.
class Runs {
 public:
  static constexpr int kLength = 4;

  explicit Runs(const TensorSpec& shard) : nest_(loops_over(shard)) {}

  Index count() const { return nest_.count(); }

  // Calls body(place in the shard, global index, whether that needs a new block).
  template <class Body>
  WEFT_INLINE void walk(Index run, const Body& body) const {
    const auto start = nest_[run];
    for (int e = 0; e < kLength; ++e) {
      const Index index = first_ + start.in[kGlobal] + e;
      if (start.in[kAlong] + e >= extent_) return;
      body(start.in[kLocal] + e * stride_, index, e == 0 || (index & 3) == 0);
    }
  }

 private:
  static constexpr int kLocal = 0, kGlobal = 1, kAlong = 2;

  std::vector<Loop> loops_over(const TensorSpec& shard) {
    require(shard.offset.size() == shard.shape.size() &&
                shard.global_shape.size() == shard.shape.size(),
            "a shard knows its place in the global tensor");
    const Shape global = dense_strides(shard.global_shape);
    first_ = std::inner_product(global.begin(), global.end(), shard.offset.begin(), Index{0});
    std::vector<Loop> loops = nest_loops(shard.shape, shard.strides(),
                                         {shard.strides(), global, Shape(global.size(), 0)});
    for (Loop& loop : loops) {
      if (loop.strides[kGlobal] != 1) continue;
      extent_ = loop.extent;
      stride_ = loop.strides[kLocal];
      loop = {ceil_div(extent_, kLength), {stride_ * kLength, kLength, kLength}};
    }
    return loops;
  }

  Index first_ = 0;
  Index extent_ = 1;  // of the loop that runs lie along
  Index stride_ = 0;
  Nest<3> nest_;
};

template <class T>
class Random {
 public:
  static constexpr char kLabel[] = "weft.random";

  explicit Random(const Call& call) : runs_(call.outputs[0]), values_(call) {}

  Index count() const { return runs_.count(); }

  void bind(const Launch& launch) {
    values_.set_seed(launch.seed);
    output_ = static_cast<T*>(launch.outputs[0]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index run) const {
    double values[4] = {};
    runs_.walk(run, [&](Index at, Index index, bool new_block) {
      if (new_block) values_.draw(index / 4, values);
      output_[at] = static_cast<T>(values[index % 4]);
    });
  }

 private:
  Runs runs_;
  RandomValues values_;
  T* output_ = nullptr;
};

template <class T>
class Dropout {
 public:
  static constexpr char kLabel[] = "weft.dropout";

  explicit Dropout(const Call& call)
      : runs_(call.outputs[0]),
        mask_(call.attrs.number("p"), stable_hash(call.attrs.text("name"))) {
    require(call.inputs.at(0).strides() == call.outputs[0].strides(),
            "dropout keeps the memory order");
  }

  Index count() const { return runs_.count(); }

  void bind(const Launch& launch) {
    mask_.bind(launch);
    input_ = static_cast<const T*>(launch.inputs[0]);
    output_ = static_cast<T*>(launch.outputs[0]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index run) const {
    const DropoutMask mask = mask_.now();
    PhiloxBlock block{};
    runs_.walk(run, [&](Index at, Index index, bool new_block) {
      const T x = input_[at];
      if (new_block) block = mask.block_of(index);
      const T factor = mask.factor<T>(block, index);
      output_[at] = factor == 0 ? T{0} : x * factor;
    });
  }

 private:
  Runs runs_;
  StepMask mask_;
  const T* input_ = nullptr;
  T* output_ = nullptr;
};

class Iota {
 public:
  static constexpr char kLabel[] = "weft.iota";

  explicit Iota(const TensorSpec& output)
      : first_(output.offset.at(0)), count_(volume(output.shape)), dtype_(output.dtype) {}

  Index count() const { return count_; }
  void bind(const Launch& launch) { output_ = launch.outputs[0]; }

  KOKKOS_INLINE_FUNCTION void operator()(Index i) const {
    with_elements(dtype_, output_,
                  [&]<class Element>(Element* out) { out[i] = convert<Element>(first_ + i); });
  }

 private:
  Index first_, count_;
  DType dtype_;
  void* output_ = nullptr;
};

// A thread works out one angle, in f64, and turns that pair of every head by it.
template <class T>
class Rope {
 public:
  static constexpr char kLabel[] = "weft.rope";

  explicit Rope(const Call& call)
      : base_(call.attrs.number("base")), sign_(call.attrs.flag("inverse") ? -1 : 1) {
    const TensorSpec& x = call.outputs[0];
    require(x.shape.size() >= 3 && x.shape.back() % 2 == 0, "rope turns whole pairs");
    half_ = Divisor(x.shape.back() / 2);
    times_ = Divisor(x.shape[1]);
    first_time_ = x.offset.at(1);
    count_ = x.shape[0] * x.shape[1] * half_.value();
    heads_ = volume(x.shape) / (2 * count_);
  }

  Index count() const { return count_; }

  void bind(const Launch& launch) {
    input_ = static_cast<const T*>(launch.inputs[0]);
    output_ = static_cast<T*>(launch.outputs[0]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index index) const {
    const Index half = half_.value();
    const Index pair = half_.peel(index);
    Index at = index * heads_ * 2 * half + pair;
    const auto time = static_cast<double>(first_time_ + times_.peel(index));
    const double angle =
        sign_ * time * std::pow(base_, -static_cast<double>(pair) / static_cast<double>(half));
    const auto cosine = static_cast<T>(std::cos(angle));
    const auto sine = static_cast<T>(std::sin(angle));
    for (Index head = 0; head < heads_; ++head, at += 2 * half) {
      const T a = input_[at];
      const T b = input_[at + half];
      output_[at] = a * cosine - b * sine;
      output_[at + half] = b * cosine + a * sine;
    }
  }

 private:
  double base_, sign_;
  Divisor half_, times_;
  Index first_time_, count_, heads_;
  const T* input_ = nullptr;
  T* output_ = nullptr;
};

struct WriteWord {
  static constexpr char kLabel[] = "weft.word";

  std::uint64_t* device;
  std::uint64_t word;

  KOKKOS_INLINE_FUNCTION void operator()(Index /*thread*/) const { *device = word; }
};

}  // namespace

void write_word(std::uint64_t* device, std::uint64_t word) {
  for_each_thread(1, WriteWord{device, word});
}

std::unique_ptr<Kernel> make_block_copy(const StridedCopy& copy, DType from, DType to) {
  if (from == DType::bf16 && to == DType::f32) return make_typed_copy<BFloat16, float>(copy);
  if (from == DType::f32 && to == DType::bf16) return make_typed_copy<float, BFloat16>(copy);
  require(from == to, "a copy converts only between bf16 and f32");
  if (size_of(to) == 2) return make_typed_copy<std::uint16_t, std::uint16_t>(copy);
  if (size_of(to) == 4) return make_typed_copy<std::uint32_t, std::uint32_t>(copy);
  return make_typed_copy<std::uint64_t, std::uint64_t>(copy);
}

}  // namespace weft::kernels::gpu

namespace weft::kernels {

std::unique_ptr<Kernel> make_random(const Call& call) {
  return gpu::make_in_f32_or_f64<gpu::Random>(call.outputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_dropout(const Call& call) {
  return gpu::make_in_f32_or_f64<gpu::Dropout>(call.outputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_iota(const Call& call) {
  return std::make_unique<gpu::BodyKernel<gpu::Iota>>(call.outputs.at(0));
}

std::unique_ptr<Kernel> make_rope(const Call& call) {
  return gpu::make_in_f32_or_f64<gpu::Rope>(call.outputs.at(0).dtype, call);
}

}  // namespace weft::kernels
