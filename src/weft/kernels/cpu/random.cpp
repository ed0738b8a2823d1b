#include "weft/base/names.hpp"
#include "weft/kernels/dropout_mask.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/parallel.hpp"
#include "weft/kernels/random_values.hpp"
#include "weft/kernels/tile_copy.hpp"

namespace weft::kernels {
namespace {

constexpr Index kTileElements = 4096;

template <class T>
class RandomTasks {
 public:
  static constexpr char kLabel[] = "weft.random";

  explicit RandomTasks(const Call& call)
      : tiling_(Tiling::of_shard(call.outputs[0], kTileElements)), values_(call) {}

  Index count() const { return tiling_.count(); }

  void bind(const Launch& launch) {
    values_.set_seed(launch.seed);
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
        if (c == 0 || index % 4 == 0) values_.draw(index / 4, values);
        out[c * tile.other_column] = static_cast<T>(values[index % 4]);
      }
    }
  }

 private:
  Tiling tiling_;
  RandomValues values_;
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
