// Attention is the library's fused kernel where that applies. Otherwise it is batched products
// around a softmax, for a block of times at once, so that the workspace grows only linearly.

#include <algorithm>
#include <cmath>
#include <utility>

#include "weft/kernels/gpu/parts.hpp"
#include "weft/kernels/gpu/sequence.hpp"

namespace weft::kernels::gpu {
namespace {

constexpr Index kBlockTimes = 128;

// The inputs of the call.
constexpr int kQueries = 0, kKeys = 1, kValues = 2, kDy = 3, kY = 4, kLse = 5;

std::unique_ptr<Kernel> make_cast(Index elements, DType from, DType to) {
  return make_block_copy({0, {elements}, 0, {1}, 0, {1}}, from, to);
}

// The fused kernel has no f32 tensors but lse, so casts surround it.
std::unique_ptr<Kernel> make_fused(const AttentionProblem& p) {
  // The library's own dropout would draw masks that depend on the layout.
  if (p.q.dtype != DType::bf16 || p.dropout > 0 || p.lengths >= 0) return nullptr;
  std::unique_ptr<Kernel> library = make_library_attention(p);
  if (!library) return nullptr;

  auto sequence = std::make_unique<Sequence>();
  const Index of_queries = volume(p.q.shape);
  const Index of_keys = p.batch * p.keys * p.groups * p.d;
  std::vector inputs{Place::input(kQueries), Place::input(kKeys), Place::input(kValues)};
  std::vector outputs{sequence->reserve(of_queries, DType::bf16)};
  if (p.backward) {
    const Place y = sequence->reserve(of_queries, DType::bf16);
    sequence->add(make_cast(of_queries, DType::f32, DType::bf16), {Place::input(kY)}, {y});
    inputs.insert(inputs.end(), {Place::input(kDy), y, Place::input(kLse)});
    outputs.push_back(sequence->reserve(of_keys, DType::bf16));
    outputs.push_back(sequence->reserve(of_keys, DType::bf16));
  } else {
    outputs.push_back(Place::output(1));
  }
  sequence->add(std::move(library), inputs, outputs);
  for (int o = 0; o < (p.backward ? 3 : 1); ++o) {
    sequence->add(make_cast(o == 0 ? of_queries : of_keys, DType::bf16, DType::f32), {outputs[o]},
                  {Place::output(o)});
  }
  return sequence;
}

// Works on copies that have the groups ahead of the time. A group of a sample is then one matrix,
// with a row for each time and head, and a product over its rows also sums the heads.
class BlockWriter {
 public:
  BlockWriter(const AttentionProblem& problem, bool tf32)
      : p_(problem),
        type_(result_type(p_.q.dtype)),
        // TF32 loses nothing of bf16 operands, and keeps more of the weights than bf16 would.
        tf32_(p_.q.dtype == DType::bf16 || (tf32 && type_ == DType::f32)),
        scale_(1 / std::sqrt(static_cast<double>(p_.d))),
        queries_{p_.batch, p_.queries, p_.groups, p_.heads * p_.d},
        keys_{p_.batch, p_.keys, p_.groups, p_.d},
        q_(bring(kQueries, queries_)),
        k_(bring(kKeys, keys_)),
        v_(bring(kValues, keys_)),
        scores_(reserve_scores()) {}

  std::unique_ptr<Kernel> forward() && {
    const Place y = reserve(queries_);
    for (const ScoreBlock& block : blocks()) {
      rows_by_keys(block, q_, k_, scores_, scale_);
      sequence_->add(make_softmax(p_, block), with_lengths({}), {scores_, Place::output(1)});
      sum_over_keys(block, scores_, v_, y, 1);
    }
    deliver(y, 0, queries_);
    return std::move(sequence_);
  }

  std::unique_ptr<Kernel> backward() && {
    const Place dy = bring(kDy, queries_);
    const Place dscores = reserve_scores();
    const Place dq = reserve(queries_);
    const Place dk = reserve(keys_);
    const Place dv = reserve(keys_);
    for (const Place sums : {dk, dv}) sequence_->add_clear(sums, bytes(volume(keys_)));
    for (const ScoreBlock& block : blocks()) {
      rows_by_keys(block, q_, k_, scores_, scale_);
      rows_by_keys(block, dy, v_, dscores, 1);
      sequence_->add(make_softmax(p_, block),
                     with_lengths({dy, Place::input(kY), Place::input(kLse)}), {scores_, dscores});
      sum_over_keys(block, dscores, k_, dq, scale_);
      add_over_rows(block, dscores, q_, dk, scale_);
      add_over_rows(block, scores_, dy, dv, 1);
    }
    deliver(dq, 0, queries_);
    deliver(dk, 1, keys_);
    deliver(dv, 2, keys_);
    return std::move(sequence_);
  }

 private:
  // Rows of scores start where wide loads can.
  static Index padded(Index keys) { return ceil_div(keys, 4) * 4; }

  static Shape regrouped_strides(const Shape& shape) {
    return {shape[1] * shape[2] * shape[3], shape[3], shape[1] * shape[3], 1};
  }

  std::vector<Place> with_lengths(std::vector<Place> inputs) const {
    if (p_.lengths >= 0) inputs.push_back(Place::input(p_.lengths));
    return inputs;
  }

  Index bytes(Index elements) const { return elements * static_cast<Index>(size_of(type_)); }
  Place reserve(const Shape& shape) { return sequence_->reserve(volume(shape), type_); }

  Place reserve_scores() {
    return reserve(
        {p_.batch, p_.groups, std::min(kBlockTimes, p_.queries), p_.heads, padded(p_.keys)});
  }

  Place bring(int input, const Shape& shape) {
    const Place copy = reserve(shape);
    sequence_->add(make_block_copy({0, shape, 0, dense_strides(shape), 0, regrouped_strides(shape)},
                                   p_.q.dtype, type_),
                   {Place::input(input)}, {copy});
    return copy;
  }

  void deliver(Place copy, int output, const Shape& shape) {
    sequence_->add(make_block_copy({0, shape, 0, regrouped_strides(shape), 0, dense_strides(shape)},
                                   type_, type_),
                   {copy}, {Place::output(output)});
  }

  std::vector<ScoreBlock> blocks() const {
    std::vector<ScoreBlock> all;
    for (Index first = 0; first < p_.queries; first += kBlockTimes) {
      const Index end = std::min(first + kBlockTimes, p_.queries);
      const Index keys = p_.causal ? std::min(end, p_.keys) : p_.keys;
      all.push_back({{first, end}, keys, padded(keys)});
    }
    return all;
  }

  Index rows(const ScoreBlock& block) const { return block.times.size() * p_.heads; }
  Place rows_of(Place tensor, const ScoreBlock& block) const {
    return tensor + bytes(block.times.lo * p_.heads * p_.d);
  }
  Gemm::Matrix query_matrix() const { return {p_.d, p_.queries * p_.heads * p_.d}; }
  Gemm::Matrix key_matrix(bool transposed = false) const {
    return {p_.d, p_.keys * p_.d, transposed};
  }
  Gemm::Matrix score_matrix(const ScoreBlock& block, bool transposed = false) const {
    return {block.row_stride, rows(block) * block.row_stride, transposed};
  }

  void multiply(Gemm gemm, Place a, Place b, Place c) {
    gemm.batch = p_.batch * p_.groups;
    gemm.operands = gemm.result = type_;
    gemm.tf32 = tf32_;
    sequence_->add(make_gemm(gemm), {a, b}, {c});
  }

  void rows_by_keys(const ScoreBlock& block, Place by_time, Place by_key, Place scores,
                    double scale) {
    multiply({.m = rows(block),
              .n = block.keys,
              .k = p_.d,
              .a = query_matrix(),
              .b = key_matrix(true),
              .c = score_matrix(block),
              .scale = scale},
             rows_of(by_time, block), by_key, scores);
  }

  void sum_over_keys(const ScoreBlock& block, Place scores, Place by_key, Place by_time,
                     double scale) {
    multiply({.m = rows(block),
              .n = p_.d,
              .k = block.keys,
              .a = score_matrix(block),
              .b = key_matrix(),
              .c = query_matrix(),
              .scale = scale},
             scores, by_key, rows_of(by_time, block));
  }

  void add_over_rows(const ScoreBlock& block, Place scores, Place by_time, Place by_key,
                     double scale) {
    multiply({.m = block.keys,
              .n = p_.d,
              .k = rows(block),
              .a = score_matrix(block, true),
              .b = query_matrix(),
              .c = key_matrix(),
              .scale = scale,
              .accumulate = true},
             scores, rows_of(by_time, block), by_key);
  }

  std::unique_ptr<Sequence> sequence_ = std::make_unique<Sequence>();
  const AttentionProblem& p_;
  DType type_;
  bool tf32_;
  double scale_;
  Shape queries_, keys_;  // as the call has them: [batch, time, groups, the rest]
  Place q_, k_, v_, scores_;
};

}  // namespace

std::unique_ptr<Kernel> make_attention(const Call& call) {
  const AttentionProblem problem(call);
  if (std::unique_ptr<Kernel> fused = make_fused(problem)) return fused;
  BlockWriter writer(problem, call.attrs.flag("tf32"));
  return problem.backward ? std::move(writer).backward() : std::move(writer).forward();
}

}  // namespace weft::kernels::gpu
