#include <utility>

#include "weft/kernels/gpu/forms/launch.hpp"
#include "weft/kernels/gpu/nest.hpp"
#include "weft/kernels/lookup.hpp"
#include "weft/kernels/makers.hpp"

namespace weft::kernels::gpu {
namespace {

template <class T>
class Embedding {
 public:
  static constexpr char kLabel[] = "weft.embedding";

  explicit Embedding(const Call& call) : lookup_(call.inputs.at(0), call.inputs.at(1)) {}

  Index count() const { return lookup_.count; }

  void bind(const Launch& launch) {
    lookup_.ids = launch.inputs[0];
    table_ = static_cast<const T*>(launch.inputs[1]);
    output_ = static_cast<T*>(launch.outputs[0]);
  }

  WEFT_INLINE void operator()(const Warp& warp, Index position) const {
    const Index features = lookup_.features;
    const Index row = lookup_.row(position);
    warp.each(features, [&](Index f) {
      output_[position * features + f] = row == kNoRow ? T{0} : table_[row * features + f];
    });
  }

 private:
  Lookup lookup_;
  const T* table_ = nullptr;
  T* output_ = nullptr;
};

// The gradient sorts the positions by their row, so that each row can be summed in a fixed order
// with no atomics. A position's key is row * count + position, which is negative outside the shard.

// How many of `count` sorted keys are below `key`.
WEFT_INLINE Index count_below(const Index* keys, Index count, Index key) {
  Index low = 0;
  while (low < count) {
    const Index middle = (low + count) >> 1U;
    if (keys[middle] < key) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

// Keys are distinct, so the number of smaller ones in a run is a key's place in it.
struct SortRuns {
  static constexpr char kLabel[] = "weft.sort_ids";
  static constexpr Index kLength = 64;

  Lookup lookup;
  Index* sorted;

  WEFT_INLINE Index key(Index position) const {
    return lookup.row(position) * lookup.count + position;
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index position) const {
    const Index first = position & ~(kLength - 1);
    const Index own = key(position);
    Index place = first;
    for (Index other = first; other < smaller(first + kLength, lookup.count); ++other) {
      place += key(other) < own ? 1 : 0;
    }
    sorted[place] = own;
  }
};

// Merges runs of `length`, a power of two, in pairs.
struct MergeRuns {
  static constexpr char kLabel[] = "weft.merge_ids";

  Index count, length;
  const Index* keys;
  Index* merged;

  KOKKOS_INLINE_FUNCTION void operator()(Index i) const {
    const Index run = i & ~(length - 1);
    const Index partner = run ^ length;
    const Index below = partner < count
                            ? count_below(keys + partner, smaller(length, count - partner), keys[i])
                            : 0;
    merged[smaller(run, partner) + (i - run) + below] = keys[i];
  }
};

struct FindRows {
  static constexpr char kLabel[] = "weft.find_rows";

  Index count;
  const Index* keys;
  Index* starts;

  KOKKOS_INLINE_FUNCTION void operator()(Index row) const {
    starts[row] = count_below(keys, count, row * count);
  }
};

// Sums in f64, since a common id may come many thousands of times.
template <class T>
struct SumRows {
  static constexpr char kLabel[] = "weft.embed_grad";

  Index count;
  Divisor features;
  const Index* keys;
  const Index* starts;
  const T* dy;
  T* output;

  KOKKOS_INLINE_FUNCTION void operator()(Index element) const {
    Index row = element;
    const Index feature = features.peel(row);
    double sum = 0;
    for (Index k = starts[row]; k < starts[row + 1]; ++k) {
      sum += dy[(keys[k] - row * count) * features.value() + feature];
    }
    output[element] = static_cast<T>(sum);
  }
};

template <class T>
class EmbeddingGradKernel final : public Kernel {
 public:
  explicit EmbeddingGradKernel(const Call& call) : lookup_(call.inputs.at(0), call.outputs[0]) {}

  std::size_t workspace_bytes() const override {
    return static_cast<std::size_t>(2 * lookup_.count + lookup_.rows + 1) * sizeof(Index);
  }

  void run(const Launch& launch) override {
    lookup_.ids = launch.inputs[0];
    const Index count = lookup_.count;
    auto* keys = static_cast<Index*>(launch.workspace);
    Index* spare = keys + count;
    Index* const starts = spare + count;
    for_each_thread(count, SortRuns{lookup_, keys});
    for (Index length = SortRuns::kLength; length < count; length *= 2) {
      for_each_thread(count, MergeRuns{count, length, keys, spare});
      std::swap(keys, spare);
    }
    for_each_thread(lookup_.rows + 1, FindRows{count, keys, starts});
    for_each_thread(
        lookup_.rows * lookup_.features,
        SumRows<T>{count, Divisor(lookup_.features), keys, starts,
                   static_cast<const T*>(launch.inputs[1]), static_cast<T*>(launch.outputs[0])});
  }

 private:
  Lookup lookup_;
};

}  // namespace
}  // namespace weft::kernels::gpu

namespace weft::kernels {

std::unique_ptr<Kernel> make_embedding(const Call& call) {
  return gpu::make_in_f32_or_f64<gpu::Embedding>(call.outputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_embedding_grad(const Call& call) {
  return make_by_precision<gpu::EmbeddingGradKernel<float>, gpu::EmbeddingGradKernel<double>>(call);
}

}  // namespace weft::kernels
