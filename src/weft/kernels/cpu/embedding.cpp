#include <cstdint>
#include <cstring>

#include "weft/kernels/lookup.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/parallel.hpp"

namespace weft::kernels {
namespace {

template <class T>
class EmbeddingTasks {
 public:
  static constexpr char kLabel[] = "weft.embedding";

  explicit EmbeddingTasks(const Call& call) : lookup_(call.inputs.at(0), call.inputs.at(1)) {}

  Index count() const { return lookup_.count; }

  void bind(const Launch& launch) {
    lookup_.ids = launch.inputs[0];
    table_ = static_cast<const T*>(launch.inputs[1]);
    output_ = static_cast<T*>(launch.outputs[0]);
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index position) const {
    lookup_.prefetch(table_, position);
    const Index row = lookup_.row(position);
    T* out = output_ + position * lookup_.features;
    const std::size_t bytes = static_cast<std::size_t>(lookup_.features) * sizeof(T);
    if (row == kNoRow) {
      memset(out, 0, bytes);
    } else {
      memcpy(out, table_ + row * lookup_.features, bytes);
    }
  }

 private:
  Lookup lookup_;
  const T* table_ = nullptr;
  T* output_ = nullptr;
};

// For each row of the table, the positions that name it, as a linked list in rising order.
struct Chains {
  Lookup lookup;
  Index* first;  // for each row
  Index* next;   // for each position
};

// A task links a band of rows.
struct ChainTasks {
  static constexpr char kLabel[] = "weft.chain_ids";
  static constexpr Index kRows = 1 << 20;

  Chains chains;

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    const Index begin = task * kRows;
    const Index end = smaller(begin + kRows, chains.lookup.rows);
    for (Index row = begin; row < end; ++row) chains.first[row] = kNoRow;
    for (Index position = chains.lookup.count - 1; position >= 0; --position) {
      const Index row = chains.lookup.row(position);
      if (row < begin || row >= end) continue;
      chains.next[position] = chains.first[row];
      chains.first[row] = position;
    }
  }
};

// A task sums one row, so there are no atomics and the order is fixed. It sums in f64, since a
// common id may come many thousands of times.
template <class T>
struct RowSumTasks {
  static constexpr char kLabel[] = "weft.embed_grad";

  Chains chains;
  const T* dy;
  T* output;

  KOKKOS_INLINE_FUNCTION void operator()(Index row) const {
    constexpr Index kChunk = 1024;
    const Index features = chains.lookup.features;
    T* out = output + row * features;
    if (chains.first[row] == kNoRow) {
      memset(out, 0, static_cast<std::size_t>(features) * sizeof(T));
      return;
    }
    for (Index begin = 0; begin < features; begin += kChunk) {
      const Index count = smaller(kChunk, features - begin);
      double sums[kChunk];
      for (Index i = 0; i < count; ++i) sums[i] = 0;
      for (Index at = chains.first[row]; at != kNoRow; at = chains.next[at]) {
        const T* in = dy + at * features + begin;
        for (Index i = 0; i < count; ++i) sums[i] += in[i];
      }
      for (Index i = 0; i < count; ++i) out[begin + i] = static_cast<T>(sums[i]);
    }
  }
};

template <class T>
class EmbeddingGradKernel final : public Kernel {
 public:
  explicit EmbeddingGradKernel(const Call& call) : lookup_(call.inputs.at(0), call.outputs[0]) {}

  std::size_t workspace_bytes() const override {
    return static_cast<std::size_t>(lookup_.rows + lookup_.count) * sizeof(Index);
  }

  void run(const Launch& launch) override {
    lookup_.ids = launch.inputs[0];
    auto* links = static_cast<Index*>(launch.workspace);
    const Chains chains{lookup_, links, links + lookup_.rows};
    for_each_task(ceil_div(lookup_.rows, ChainTasks::kRows), ChainTasks{chains});
    for_each_task(lookup_.rows, RowSumTasks<T>{chains, static_cast<const T*>(launch.inputs[1]),
                                               static_cast<T*>(launch.outputs[0])});
  }

 private:
  Lookup lookup_;
};

}  // namespace

std::unique_ptr<Kernel> make_embedding(const Call& call) {
  return make_float_kernel<EmbeddingTasks>(call);
}

std::unique_ptr<Kernel> make_embedding_grad(const Call& call) {
  return make_by_precision<EmbeddingGradKernel<float>, EmbeddingGradKernel<double>>(call);
}

}  // namespace weft::kernels
