// Attention in tiles of kKeys keys by kQueries queries, with an online softmax. A tile of scores
// has a row for each key, so a query is a vector lane and the softmax needs no sum across lanes.

#include <cmath>
#include <limits>

#include "weft/kernels/cpu/attention_tiles.hpp"
#include "weft/kernels/cpu/factories.hpp"
#include "weft/kernels/dropout_mask.hpp"
#include "weft/kernels/math.hpp"

namespace weft::kernels::cpu {
namespace {

// The work on one group of one sample, which shares its keys and values. It reads operands of type
// In, and computes in T.
template <class In, class Math>
class Group {
 public:
  using T = typename Math::Word;

  // With `followed`, the worker's next group is the one after this.
  Group(const AttentionProblem& problem, const Launch& launch, void* memory, Index index,
        bool followed)
      : p_(problem),
        launch_(launch),
        tiles_(problem, memory),
        mask_(problem.dropout, problem.name_hash, launch.seed, launch.step),
        index_(index),
        followed_(followed),
        keys_(problem.keys),
        scale_(static_cast<T>(1 / std::sqrt(static_cast<double>(problem.d)))) {
    if (problem.lengths >= 0) {
      const T own = static_cast<const T*>(launch.inputs[problem.lengths])[index / problem.groups];
      keys_ = std::max<Index>(count_within(own, problem.keys), 1);
    }
    tiles_.load_keys(key_lines<In>(launch.inputs[1], index),
                     key_lines<In>(launch.inputs[2], index));
  }

  void forward() {
    for_each_block([&](const Block& block) { forward(block); });
  }

  void backward() {
    std::fill_n(tiles_.dk.data, tiles_.keys * tiles_.width, T{0});
    std::fill_n(tiles_.dv.data, tiles_.keys * tiles_.width, T{0});
    for_each_block([&](const Block& block) { backward(block); });
    const Tile<T> dk = key_rows<T>(launch_.outputs[1], index_);
    const Tile<T> dv = key_rows<T>(launch_.outputs[2], index_);
    for (Index key = 0; key < p_.keys; ++key) {
      store(tiles_.dk[key], scale_, dk[key]);
      store(tiles_.dv[key], 1, dv[key]);
    }
  }

 private:
  static constexpr Index kStrip = AttentionTiles<In, Math>::kStrip;
  static constexpr T kMasked = -std::numeric_limits<T>::infinity();

  // Up to kQueries queries of one head.
  struct Block {
    Index group, head, first, count;
  };

  Block block_at(Index group, Index number) const {
    const Index blocks = ceil_div(p_.queries, kQueries);
    const Index first = number % blocks * kQueries;
    return {group, number / blocks, first, std::min(kQueries, p_.queries - first)};
  }

  template <class Element>
  Tile<Element> key_rows(void* tensor, Index group) const {
    const Index start = (group / p_.groups * p_.keys * p_.groups + group % p_.groups) * p_.d;
    return {static_cast<Element*>(tensor) + start, p_.groups * p_.d};
  }

  template <class Element>
  Tile<Element> query_rows(void* tensor, const Block& block) const {
    const Index sample = block.group / p_.groups;
    const Index row = (sample * p_.queries + block.first) * p_.groups + block.group % p_.groups;
    return {static_cast<Element*>(tensor) + (row * p_.heads + block.head) * p_.d,
            p_.groups * p_.heads * p_.d};
  }

  template <class Element>
  Lines<Element> key_lines(void* tensor, Index group) const {
    const Tile<Element> rows = key_rows<Element>(tensor, group);
    return {rows.data, p_.keys, p_.d, rows.stride};
  }

  template <class Element>
  Lines<Element> query_lines(void* tensor, const Block& block) const {
    const Tile<Element> rows = query_rows<Element>(tensor, block);
    return {rows.data, block.count, p_.d, rows.stride};
  }

  T* log_sums(void* tensor, const Block& block) const {
    return static_cast<T*>(tensor) + (index_ * p_.heads + block.head) * p_.queries + block.first;
  }

  void load_queries(int input, const Block& block, Tile<T> rows, Tile<T> columns) const {
    tiles_.load_queries(query_lines<In>(launch_.inputs[input], block), rows, columns);
  }

  void store(const T* row, T factor, T* target) const {
    const Index d = p_.d;
#pragma omp simd
    for (Index i = 0; i < d; ++i) target[i] = factor * row[i];
  }

  Index visible_keys(const Block& block) const {
    return p_.causal ? std::min(keys_, block.first + block.count) : keys_;
  }

  static ScoreSpan span(const Block& block, Index first_key, Index keys) {
    return {{first_key, first_key + keys}, {block.first, block.first + block.count}};
  }

  template <class Body>
  void for_each_block(const Body& body) {
    const Index blocks = p_.heads * ceil_div(p_.queries, kQueries);
    for (Index number = 0; number < blocks; ++number) {
      const Block block = block_at(index_, number);
      look_ahead(number, blocks);
      const Index products = p_.backward ? 5 : 2;
      tiles_.lookahead.spread(products * ceil_div(visible_keys(block), kTileRows));
      load_queries(0, block, tiles_.q, tiles_.q_columns);
      tiles_.clear_sums();
      body(block);
    }
  }

  // A head's rows lie too far apart for the hardware to foresee them. The keys are left to the
  // second half of the blocks, which under a causal mask has most of the work.
  void look_ahead(Index number, Index blocks) {
    tiles_.lookahead.clear();
    if (number + 1 < blocks || followed_) {
      const Block next = block_at(index_ + (number + 1) / blocks, (number + 1) % blocks);
      tiles_.lookahead.add(query_lines<In>(launch_.inputs[0], next).region());
      if (p_.backward) {
        tiles_.lookahead.add(query_lines<In>(launch_.inputs[3], next).region());
        tiles_.lookahead.add(query_lines<T>(launch_.inputs[4], next).region());
      }
      tiles_.lookahead.add(query_lines<T>(launch_.outputs[0], next).region());
    }
    const Index half = blocks / 2;
    if (number < half) return;
    const auto add_share = [&](const auto& lines) {
      tiles_.lookahead.add(lines.region().part(blocks - half, number - half));
    };
    for (const int i : {1, 2}) {
      if (p_.backward) add_share(key_lines<T>(launch_.outputs[i], index_));
      if (followed_) add_share(key_lines<In>(launch_.inputs[i], index_ + 1));
    }
  }

  // For each tile of keys that the block may see, leaves the masked scores, not yet scaled, in
  // `weights` and the dropout factors in `kept`. Then calls body(first key, number of keys in whole
  // strips).
  template <class Body>
  void for_each_score_tile(const Block& block, const Body& body) {
    const Index visible = visible_keys(block);
    for (Index first = 0; first < visible; first += kKeys) {
      const Index count = std::min(kKeys, round_up(visible - first, kStrip));
      tiles_.multiply_words(tiles_.k_words, tiles_.q_columns, tiles_.weights, first, count);
      const Index seen_by_all = p_.causal ? std::min(keys_, block.first + 1) : keys_;
      for (Index key = std::max(first, seen_by_all); key < first + count; ++key) {
        const auto hidden = static_cast<int>(key < keys_ ? key - block.first : kQueries);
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
    const Index group =
        (offset[0] + index_ / p_.groups) * global[2] + offset[2] + index_ % p_.groups;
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
    auto& t = tiles_;
    const T scale = scale_;
    // So far, for each query: the largest score, and the sum of exp((score - largest) scale).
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
        shrink[i] = fast_exp((shrink[i] - largest[i]) * scale);
        total[i] *= shrink[i];
      }
      for (Index key = 0; key < keys; ++key) {
        T* weights = t.weights[key];
#pragma omp simd
        for (Index i = 0; i < kQueries; ++i) {
          weights[i] = fast_exp((weights[i] - largest[i]) * scale);
          total[i] += weights[i];
        }
      }
      drop(t.weights, keys);
      if (first > 0) t.scale_sums(shrink);
      t.add_to_queries(t.factors(t.weights, span(block, first, keys)), t.v);
    });
    t.complete_sums();
    const Tile<T> y = query_rows<T>(launch_.outputs[0], block);
    for (Index i = 0; i < block.count; ++i) store(t.sums[i], 1 / total[i], y[i]);
    T* lse = log_sums(launch_.outputs[1], block);
#pragma omp simd
    for (Index i = 0; i < block.count; ++i) lse[i] = largest[i] * scale + fast_log(total[i]);
  }

  void backward(const Block& block) {
    auto& t = tiles_;
    const T scale = scale_;
    load_queries(3, block, t.dy, t.dy_columns);
    // A softmax's gradient is relative to its weighted mean, which comes to dy . y.
    T mean[kQueries] = {};
    T lse[kQueries] = {};
    std::copy_n(log_sums(launch_.inputs[5], block), block.count, lse);
    const Tile<const T> y = query_rows<const T>(launch_.inputs[4], block);
    const Lines<In> dy = query_lines<In>(launch_.inputs[3], block);
    for (Index query = 0; query < block.count; ++query) {
      const In* row = dy.data + query * dy.stride;
      T sum = 0;
#pragma omp simd reduction(+ : sum)
      for (Index i = 0; i < dy.depth; ++i) sum += static_cast<T>(row[i]) * y[query][i];
      mean[query] = sum;
    }
    for_each_score_tile(block, [&](Index first, Index keys) {
      t.multiply_words(t.v_words, t.dy_columns, t.dscores, first, keys);
      drop(t.dscores, keys);
      for (Index key = 0; key < keys; ++key) {
        T* weights = t.weights[key];
        T* dscores = t.dscores[key];
#pragma omp simd
        for (Index i = 0; i < kQueries; ++i) {
          weights[i] = fast_exp(weights[i] * scale - lse[i]);
          dscores[i] = weights[i] * (dscores[i] - mean[i]);
        }
      }
      drop(t.weights, keys);
      t.add_to_keys(t.factors(t.weights, span(block, first, keys)), t.dy, t.dv);
      const auto dscores = t.factors(t.dscores, span(block, first, keys));
      t.add_to_keys(dscores, t.q, t.dk);
      t.add_to_queries(dscores, t.k);
    });
    t.complete_sums();
    const Tile<T> dq = query_rows<T>(launch_.outputs[0], block);
    for (Index i = 0; i < block.count; ++i) store(t.sums[i], scale_, dq[i]);
  }

  const AttentionProblem& p_;
  const Launch& launch_;
  AttentionTiles<In, Math> tiles_;
  DropoutMask mask_;
  Index index_;  // among the groups of all samples
  bool followed_;
  Index keys_;  // that are not padding
  T scale_;
};

template <class In, class Math>
class Attention final : public Kernel {
 public:
  explicit Attention(const Call& call)
      : problem_(call), worker_bytes_(AttentionTiles<In, Math>(problem_, nullptr).bytes) {}

  std::size_t workspace_bytes() const override {
    return worker_bytes_ * std::min<Index>(worker_count(), problem_.batch * problem_.groups);
  }

  void run(const Launch& launch) override {
    parallel_parts("attention", problem_.batch * problem_.groups, [&](Range part, int worker) {
      void* memory = static_cast<std::byte*>(launch.workspace) + worker * worker_bytes_;
      for (Index index = part.lo; index < part.hi; ++index) {
        Group<In, Math> group(problem_, launch, memory, index, index + 1 < part.hi);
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
  if (dtype == DType::f64) return std::make_unique<Attention<double, Exact<double>>>(call);
  if (dtype == DType::f32) return std::make_unique<Attention<float, Exact<float>>>(call);
#ifdef WEFT_MATRIX_UNIT
  if (has_matrix_unit()) return std::make_unique<Attention<BFloat16, SquareBf16>>(call);
#endif
  if (multiplies_pairs()) return std::make_unique<Attention<BFloat16, PairedBf16>>(call);
  return std::make_unique<Attention<BFloat16, WidenedBf16>>(call);
}

}  // namespace weft::kernels::cpu
