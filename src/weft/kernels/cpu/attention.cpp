// Attention in tiles of kKeys keys by kQueries queries, with an online softmax. A tile of scores
// has a row for each key, so a query is a vector lane and the softmax needs no sum across lanes.

#include <cmath>
#include <limits>

#include "weft/kernels/cpu/factories.hpp"
#include "weft/kernels/cpu/tiles.hpp"
#include "weft/kernels/cpu/workers.hpp"
#include "weft/kernels/dropout_mask.hpp"
#include "weft/kernels/math.hpp"
#include "weft/kernels/problems.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr Index kQueries = 32;
constexpr Index kKeys = 64;

constexpr TileForm kSet{};
constexpr TileForm kAdd{.accumulate = true};
constexpr TileForm kAddTransposed{.transpose_a = true, .accumulate = true};

constexpr Index round_up(Index n, Index multiple) { return ceil_div(n, multiple) * multiple; }

// One worker's tiles. Rows of d elements are padded with zeros to whole blocks, and so are the last
// keys and queries.
template <class T>
struct Tiles {
  Tiles(const AttentionProblem& problem, void* memory)
      : width(round_up(problem.d, kBlockColumns<T>)) {
    const auto take = [&](Index rows, Index columns) {
      void* start = memory != nullptr ? static_cast<std::byte*>(memory) + bytes : nullptr;
      bytes += aligned(rows * columns * static_cast<Index>(sizeof(T)));
      return Tile<T>{static_cast<T*>(start), columns};
    };
    const Index keys = round_up(problem.keys, kBlockRows);
    k = take(keys, width);
    v = take(keys, width);
    q = take(kQueries, width);
    q_columns = take(problem.d, kQueries);
    sums = take(kQueries, width);
    weights = take(kKeys, kQueries);
    if (problem.dropout > 0) kept = take(kKeys, kQueries);
    if (!problem.backward) return;
    dk = take(keys, width);
    dv = take(keys, width);
    dy = take(kQueries, width);
    dy_columns = take(problem.d, kQueries);
    dscores = take(kKeys, kQueries);
  }

  Index width;
  std::size_t bytes = 0;
  Tile<T> k, v, dk, dv;           // all keys of one group
  Tile<T> q, dy;                  // a row for each query; q is scaled by 1 / sqrt(d)
  Tile<T> q_columns, dy_columns;  // their transposes
  Tile<T> sums;                   // y or dq
  Tile<T> weights, dscores, kept;
};

// The work on one group of one sample, which shares its keys and values. It reads operands of type
// In, and computes in T.
template <class In, class T>
class Group {
 public:
  Group(const AttentionProblem& problem, const Launch& launch, void* memory, Index index)
      : p_(problem),
        launch_(launch),
        tiles_(problem, memory),
        mask_(problem.dropout, problem.name_hash, launch.seed, launch.step),
        sample_(index / problem.groups),
        group_(index % problem.groups),
        scale_(static_cast<T>(1 / std::sqrt(static_cast<double>(problem.d)))) {
    load(key_rows<const In>(launch.inputs[1]), p_.keys, 1, tiles_.k, padded_keys());
    load(key_rows<const In>(launch.inputs[2]), p_.keys, 1, tiles_.v, padded_keys());
  }

  void forward() {
    for_each_block([&](const Block& block) { forward(block); });
  }

  void backward() {
    std::fill_n(tiles_.dk.data, padded_keys() * tiles_.width, T{0});
    std::fill_n(tiles_.dv.data, padded_keys() * tiles_.width, T{0});
    for_each_block([&](const Block& block) { backward(block); });
    const Tile<T> dk = key_rows<T>(launch_.outputs[1]);
    const Tile<T> dv = key_rows<T>(launch_.outputs[2]);
    for (Index key = 0; key < p_.keys; ++key) {
      store(tiles_.dk[key], 1, dk[key]);
      store(tiles_.dv[key], 1, dv[key]);
    }
  }

 private:
  static constexpr T kMasked = -std::numeric_limits<T>::infinity();

  // Up to kQueries queries of one head.
  struct Block {
    Index head, first, count;
  };

  Index padded_keys() const { return round_up(p_.keys, kBlockRows); }

  template <class Element>
  Tile<Element> key_rows(void* tensor) const {
    const Index start = (sample_ * p_.keys * p_.groups + group_) * p_.d;
    return {static_cast<Element*>(tensor) + start, p_.groups * p_.d};
  }

  template <class Element>
  Tile<Element> query_rows(void* tensor, const Block& block) const {
    const Index row = (sample_ * p_.queries + block.first) * p_.groups + group_;
    return {static_cast<Element*>(tensor) + (row * p_.heads + block.head) * p_.d,
            p_.groups * p_.heads * p_.d};
  }

  T* log_sums(void* tensor, const Block& block) const {
    const Index head = (sample_ * p_.groups + group_) * p_.heads + block.head;
    return static_cast<T*>(tensor) + head * p_.queries + block.first;
  }

  void load(Tile<const In> from, Index rows, T factor, Tile<T> to, Index padded_rows) const {
    const Index d = p_.d;
    for (Index row = 0; row < rows; ++row) {
      const In* source = from[row];
      T* target = to[row];
#pragma omp simd
      for (Index i = 0; i < d; ++i) target[i] = factor * static_cast<T>(source[i]);
      std::fill(target + d, to[row + 1], T{0});
    }
    std::fill(to[rows], to[padded_rows], T{0});
  }

  void load_queries(int input, const Block& block, T factor, Tile<T> rows, Tile<T> columns) const {
    load(query_rows<const In>(launch_.inputs[input], block), block.count, factor, rows, kQueries);
    for (Index i = 0; i < p_.d; ++i) {
      for (Index query = 0; query < kQueries; ++query) columns[i][query] = rows[query][i];
    }
  }

  void store(const T* row, T factor, T* target) const {
    const Index d = p_.d;
#pragma omp simd
    for (Index i = 0; i < d; ++i) target[i] = factor * row[i];
  }

  template <class Body>
  void for_each_block(const Body& body) {
    for (Index head = 0; head < p_.heads; ++head) {
      for (Index first = 0; first < p_.queries; first += kQueries) {
        const Block block{head, first, std::min(kQueries, p_.queries - first)};
        load_queries(0, block, scale_, tiles_.q, tiles_.q_columns);
        std::fill_n(tiles_.sums.data, kQueries * tiles_.width, T{0});
        body(block);
      }
    }
  }

  // For each tile of keys that the block may see, leaves the masked scores in `weights` and the
  // dropout factors in `kept`. Then calls body(first key, number of keys in whole blocks).
  template <class Body>
  void for_each_score_tile(const Block& block, const Body& body) {
    const Index visible = p_.causal ? std::min(p_.keys, block.first + block.count) : p_.keys;
    for (Index first = 0; first < visible; first += kKeys) {
      const Index count = std::min(kKeys, round_up(visible - first, kBlockRows));
      multiply<kSet>(tiles_.k.from(first), tiles_.q_columns, tiles_.weights, count, kQueries, p_.d);
      const Index seen_by_all = p_.causal ? std::min(p_.keys, block.first + 1) : p_.keys;
      for (Index key = std::max(first, seen_by_all); key < first + count; ++key) {
        const auto hidden = static_cast<int>(key < p_.keys ? key - block.first : kQueries);
        T* scores = tiles_.weights[key - first];
#pragma omp simd
        for (int i = 0; i < int{kQueries}; ++i) scores[i] = i < hidden ? kMasked : scores[i];
      }
      if (p_.dropout > 0) draw_dropout(block, first, count);
      body(first, count);
    }
  }

  void draw_dropout(const Block& block, Index first_key, Index count) {
    const Shape& offset = p_.q.offset;
    const Shape& global = p_.q.global_shape;
    const Index group = (offset[0] + sample_) * global[2] + offset[2] + group_;
    const Index head = group * global[3] + offset[3] + block.head;
    T factors[kKeys];
    for (Index query = 0; query < kQueries; ++query) {
      mask_.factors((head * p_.queries + block.first + query) * p_.keys + first_key, count,
                    factors);
      for (Index key = 0; key < count; ++key) tiles_.kept[key][query] = factors[key];
    }
  }

  void drop(Tile<T> tile, Index keys) const {
    if (p_.dropout == 0) return;
    const T* kept = tiles_.kept.data;
#pragma omp simd
    for (Index i = 0; i < keys * kQueries; ++i) tile.data[i] *= kept[i];
  }

  void forward(const Block& block) {
    const Tiles<T>& t = tiles_;
    // So far, for each query: the largest score, and the sum of exp(score - largest).
    T largest[kQueries];
    T total[kQueries] = {};
    std::fill_n(largest, kQueries, std::numeric_limits<T>::lowest());
    for_each_score_tile(block, [&](Index first, Index keys) {
      T shrink[kQueries];
      std::copy_n(largest, kQueries, shrink);
      for (Index key = 0; key < keys; ++key) {
        const T* scores = t.weights[key];
#pragma omp simd
        for (Index i = 0; i < kQueries; ++i) {
          largest[i] = scores[i] > largest[i] ? scores[i] : largest[i];
        }
      }
#pragma omp simd
      for (Index i = 0; i < kQueries; ++i) {
        shrink[i] = fast_exp(shrink[i] - largest[i]);
        total[i] *= shrink[i];
      }
      for (Index key = 0; key < keys; ++key) {
        T* weights = t.weights[key];
#pragma omp simd
        for (Index i = 0; i < kQueries; ++i) {
          weights[i] = fast_exp(weights[i] - largest[i]);
          total[i] += weights[i];
        }
      }
      drop(t.weights, keys);
      for (Index i = 0; first > 0 && i < kQueries; ++i) store(t.sums[i], shrink[i], t.sums[i]);
      multiply<kAddTransposed>(t.weights, t.v.from(first), t.sums, kQueries, t.width, keys);
    });
    const Tile<T> y = query_rows<T>(launch_.outputs[0], block);
    for (Index i = 0; i < block.count; ++i) store(t.sums[i], 1 / total[i], y[i]);
    T* lse = log_sums(launch_.outputs[1], block);
#pragma omp simd
    for (Index i = 0; i < block.count; ++i) lse[i] = largest[i] + fast_log(total[i]);
  }

  void backward(const Block& block) {
    const Tiles<T>& t = tiles_;
    load_queries(3, block, 1, t.dy, t.dy_columns);
    // A softmax's gradient is relative to its weighted mean, which comes to dy . y.
    T mean[kQueries] = {};
    T lse[kQueries] = {};
    std::copy_n(log_sums(launch_.inputs[5], block), block.count, lse);
    const Tile<const T> y = query_rows<const T>(launch_.inputs[4], block);
    const Index d = p_.d;
    for (Index query = 0; query < block.count; ++query) {
      T sum = 0;
#pragma omp simd reduction(+ : sum)
      for (Index i = 0; i < d; ++i) sum += t.dy[query][i] * y[query][i];
      mean[query] = sum;
    }
    for_each_score_tile(block, [&](Index first, Index keys) {
      multiply<kSet>(t.v.from(first), t.dy_columns, t.dscores, keys, kQueries, d);
      drop(t.dscores, keys);
      for (Index key = 0; key < keys; ++key) {
        T* weights = t.weights[key];
        T* dscores = t.dscores[key];
#pragma omp simd
        for (Index i = 0; i < kQueries; ++i) {
          weights[i] = fast_exp(weights[i] - lse[i]);
          dscores[i] = weights[i] * (dscores[i] - mean[i]);
        }
      }
      drop(t.weights, keys);
      multiply<kAdd>(t.weights, t.dy, t.dv.from(first), keys, t.width, block.count);
      multiply<kAdd>(t.dscores, t.q, t.dk.from(first), keys, t.width, block.count);
      multiply<kAddTransposed>(t.dscores, t.k.from(first), t.sums, kQueries, t.width, keys);
    });
    const Tile<T> dq = query_rows<T>(launch_.outputs[0], block);
    for (Index i = 0; i < block.count; ++i) store(t.sums[i], scale_, dq[i]);
  }

  const AttentionProblem& p_;
  const Launch& launch_;
  Tiles<T> tiles_;
  DropoutMask mask_;
  Index sample_;
  Index group_;
  T scale_;
};

template <class In, class T>
class Attention final : public Kernel {
 public:
  explicit Attention(const Call& call)
      : problem_(call), worker_bytes_(Tiles<T>(problem_, nullptr).bytes) {}

  std::size_t workspace_bytes() const override {
    return worker_bytes_ * std::min<Index>(worker_count(), problem_.batch * problem_.groups);
  }

  void run(const Launch& launch) override {
    parallel_parts("attention", problem_.batch * problem_.groups, [&](Range part, int worker) {
      void* memory = static_cast<std::byte*>(launch.workspace) + worker * worker_bytes_;
      for (Index index = part.lo; index < part.hi; ++index) {
        Group<In, T> group(problem_, launch, memory, index);
        if (problem_.backward) {
          group.backward();
        } else {
          group.forward();
        }
      }
    });
  }

 private:
  AttentionProblem problem_;
  std::size_t worker_bytes_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Call& call) {
  const DType dtype = call.inputs.at(0).dtype;
  if (dtype == DType::f64) return std::make_unique<Attention<double, double>>(call);
  if (dtype == DType::bf16) return std::make_unique<Attention<BFloat16, float>>(call);
  return std::make_unique<Attention<float, float>>(call);
}

}  // namespace weft::kernels::cpu
