#include <cmath>
#include <numbers>

#include "weft/base/names.hpp"
#include "weft/base/philox.hpp"
#include "weft/kernels/dropout_mask.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/parallel.hpp"
#include "weft/kernels/tile_copy.hpp"

namespace weft::kernels {
namespace {

constexpr Index kTileElements = kOnHost ? 4096 : 4;

// Element i is number i % 4 of those made from Philox block i / 4.
template <class T>
class RandomTasks {
 public:
  static constexpr char kLabel[] = "weft.random";

  explicit RandomTasks(const Call& call)
      : tiling_(Tiling::of_shard(call.outputs[0], kTileElements)),
        name_hash_(stable_hash(call.attrs.text("name"))),
        scale_(call.attrs.number("value")),
        normal_(call.attrs.text("distribution") == "normal") {
    require(normal_ || call.attrs.text("distribution") == "uniform",
            "random values are uniform or normal");
  }

  Index count() const { return tiling_.count(); }

  void bind(const Launch& launch) {
    key_ = random_key(launch.seed, name_hash_);
    output_ = static_cast<T*>(launch.outputs[0]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    const Tile tile = tiling_[task];
    for (Index r = 0; r < tile.rows; ++r) {
      const Index first = tile.lead + r * tile.lead_row;
      T* out = output_ + tile.other + r * tile.other_row;
      double values[4] = {};
      for (Index c = 0; c < tile.columns; ++c) {
        const Index index = first + c;
        if (c == 0 || index % 4 == 0) draw(index / 4, values);
        out[c * tile.other_column] = static_cast<T>(scale_ * values[index % 4]);
      }
    }
  }

 private:
  // No step has this number, so initial values are unrelated to every dropout mask.
  static constexpr std::uint64_t kStream = ~std::uint64_t{0};

  WEFT_INLINE void draw(Index block, double* values) const {
    const PhiloxBlock words = philox(key_, static_cast<std::uint64_t>(block), kStream);
    make_pair(unit_interval(words.a), unit_interval(words.b), values);
    make_pair(unit_interval(words.c), unit_interval(words.d), values + 2);
  }

  WEFT_INLINE void make_pair(double u, double v, double* values) const {
    if (normal_) {  // Box and Muller
      const double radius = std::sqrt(-2 * std::log(u));
      values[0] = radius * std::cos(2 * std::numbers::pi * v);
      values[1] = radius * std::sin(2 * std::numbers::pi * v);
    } else {
      values[0] = 2 * u - 1;
      values[1] = 2 * v - 1;
    }
  }

  Tiling tiling_;
  std::uint64_t name_hash_;
  double scale_;
  bool normal_;
  std::uint64_t key_ = 0;
  T* output_ = nullptr;
};

template <class T>
class DropoutTasks {
 public:
  static constexpr char kLabel[] = "weft.dropout";

  explicit DropoutTasks(const Call& call)
      : tiling_(Tiling::of_shard(call.outputs[0], kTileElements)),
        name_hash_(stable_hash(call.attrs.text("name"))),
        p_(call.attrs.number("p")),
        mask_(p_, name_hash_, 0, 0) {
    require(call.inputs.at(0).strides() == call.outputs[0].strides(),
            "dropout keeps the memory order");
  }

  Index count() const { return tiling_.count(); }

  void bind(const Launch& launch) {
    mask_ = DropoutMask(p_, name_hash_, launch.seed, launch.step);
    input_ = static_cast<const T*>(launch.inputs[0]);
    output_ = static_cast<T*>(launch.outputs[0]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    const Tile tile = tiling_[task];
    T factors[kTileElements];
    if (tile.lead_row == tile.columns) {
      mask_.factors(tile.lead, tile.rows * tile.columns, factors);
    } else {
      for (Index r = 0; r < tile.rows; ++r) {
        mask_.factors(tile.lead + r * tile.lead_row, tile.columns, factors + r * tile.columns);
      }
    }

    if (tile.other_column == 1) {
      for (Index r = 0; r < tile.rows; ++r) {
        apply(tile.other + r * tile.other_row, tile.columns, factors + r * tile.columns);
      }
    } else {
      // A dense shard is adjacent along some dim, and the tiling has made that the rows.
      T turned[kTileElements];
      copy_tile(Tile{tile.columns, tile.rows, 0, tile.rows, 0, 1, tile.columns}, factors, turned);
      for (Index c = 0; c < tile.columns; ++c) {
        apply(tile.other + c * tile.other_column, tile.rows, turned + c * tile.rows);
      }
    }
  }

 private:
  WEFT_INLINE void apply(Index first, Index count, const T* factors) const {
    const T* x = input_ + first;
    T* y = output_ + first;
#pragma omp simd
    for (Index i = 0; i < count; ++i) {
      const T factor = factors[i];
      const T kept = x[i] * factor;
      y[i] = factor == 0 ? T{0} : kept;
    }
  }

  Tiling tiling_;
  std::uint64_t name_hash_;
  double p_;
  DropoutMask mask_;
  const T* input_ = nullptr;
  T* output_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernel> make_random(const Call& call) {
  return make_float_kernel<RandomTasks>(call);
}

std::unique_ptr<Kernel> make_dropout(const Call& call) {
  return make_float_kernel<DropoutTasks>(call);
}

}  // namespace weft::kernels
