// Kernels that reduce a row and then rewrite it: norms, and the softmax of attention. A warp has a
// row, which stays in the cache between its passes.

#include <cmath>

#include "weft/kernels/gpu/forms/launch.hpp"
#include "weft/kernels/gpu/nest.hpp"
#include "weft/kernels/gpu/parts.hpp"
#include "weft/kernels/gpu/step_mask.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/math.hpp"
#include "weft/kernels/norm_tensors.hpp"

namespace weft::kernels::gpu {
namespace {

class NormRows {
 public:
  explicit NormRows(const Call& call)
      : width_(call.outputs[0].shape.back()),
        rows_(volume(call.outputs[0].shape) / width_),
        center_(call.attrs.flag("center")) {}

  Index count() const { return rows_; }

 protected:
  template <class T, class Term>
  WEFT_INLINE T mean_of(const Warp& warp, const Term& term) const {
    return warp.sum<T>(width_, term) / static_cast<T>(width_);
  }

  Index width_;
  Index rows_;
  bool center_;
};

template <class T>
class Norm : public NormRows, public NormTensors<T> {
 public:
  static constexpr char kLabel[] = "weft.norm";

  explicit Norm(const Call& call)
      : NormRows(call), eps_(static_cast<T>(call.attrs.number("eps"))) {}

  WEFT_INLINE void operator()(const Warp& warp, Index row) const {
    const T* x = this->x_ + row * width_;
    const T mean = center_ ? mean_of<T>(warp, [&](Index i) { return x[i]; }) : T{0};
    const T variance = mean_of<T>(warp, [&](Index i) { return (x[i] - mean) * (x[i] - mean); });
    const T rstd = 1 / std::sqrt(variance + eps_);
    warp.each(1, [&](Index) {
      this->mean_[row] = mean;
      this->rstd_[row] = rstd;
    });
    warp.each(width_, [&](Index i) {
      this->y_[row * width_ + i] =
          (x[i] - mean) * rstd * this->weight_[i] + (this->bias_ != nullptr ? this->bias_[i] : 0);
    });
  }

 private:
  T eps_;
};

template <class T>
class NormGrad : public NormRows, public NormGradTensors<T> {
 public:
  static constexpr char kLabel[] = "weft.norm_grad";

  using NormRows::NormRows;

  WEFT_INLINE void operator()(const Warp& warp, Index row) const {
    const Index first = row * width_;
    const T mean = this->mean_[row];
    const T rstd = this->rstd_[row];
    const auto grad = [&](Index i) { return this->dy_[first + i] * this->weight_[i]; };
    const auto normalised = [&](Index i) { return (this->x_[first + i] - mean) * rstd; };
    const T along_row = mean_of<T>(warp, [&](Index i) { return grad(i) * normalised(i); });
    const T along_constant = center_ ? mean_of<T>(warp, grad) : T{0};
    warp.each(width_, [&](Index i) {
      this->dx_[first + i] = rstd * (grad(i) - along_constant - normalised(i) * along_row);
    });
  }
};

class ScoreRows {
 public:
  ScoreRows(const AttentionProblem& p, const ScoreBlock& block)
      : block_(block),
        d_(p.d),
        rows_per_sample_(p.groups * p.heads * p.queries),
        causal_(p.causal),
        ragged_(p.lengths >= 0),
        mask_(p.dropout, p.name_hash),
        nest_(loops_over(p, block)) {
    const Shape& at = p.q.offset;
    const Shape& all = p.q.global_shape;
    const Index head = (at[0] * all[2] + at[2]) * all[3] + at[3];
    const Index time = block.times.lo;
    first_ = {{time, time, time * p.heads, time * p.groups * p.heads,
               (head * p.queries + time) * p.keys}};
  }

  Index count() const { return nest_.count(); }

 protected:
  // What is known of a row: its time, its row in three tensors, and its first index for dropout.
  static constexpr int kTime = 0, kLse = 1, kDy = 2, kY = 3, kMask = 4, kFacts = 5;
  using Facts = Nest<kFacts>::Offsets;

  WEFT_INLINE Facts facts_of(Index row) const {
    Facts facts = nest_[row];
    for (int f = 0; f < kFacts; ++f) facts.in[f] += first_.in[f];
    return facts;
  }

  void bind_masks(const Launch& launch) {
    mask_.bind(launch);
    if (ragged_) lengths_ = launch.inputs.back();
  }

  template <class T>
  WEFT_INLINE Index visible_keys(const Facts& facts) const {
    const Index keys = causal_ ? smaller(block_.keys, facts.in[kTime] + 1) : block_.keys;
    if (!ragged_) return keys;
    const Index own =
        count_within(static_cast<const T*>(lengths_)[facts.in[kLse] / rows_per_sample_], keys);
    return own > 0 ? own : 1;
  }

  template <class T>
  WEFT_INLINE T kept(const DropoutMask& mask, Index index) const {
    return mask_.drops() ? mask.factor<T>(mask.block_of(index), index) : T{1};
  }

  ScoreBlock block_;
  Index d_;
  Index rows_per_sample_;
  bool causal_;
  bool ragged_;
  const void* lengths_ = nullptr;
  StepMask mask_;

 private:
  static std::vector<Loop> loops_over(const AttentionProblem& p, const ScoreBlock& block) {
    const Shape& all = p.q.global_shape;
    const Index group = p.heads * p.queries;
    const Index sample = p.groups * group;
    const Index scores = p.queries * p.keys;
    return {{p.batch, {0, sample, sample, sample, all[2] * all[3] * scores}},
            {p.groups, {0, group, group, p.heads, all[3] * scores}},
            {block.times.size(), {1, 1, p.heads, p.groups * p.heads, p.keys}},
            {p.heads, {0, p.queries, 1, 1, scores}}};
  }

  Nest<kFacts> nest_;
  Facts first_{};
};

template <class T>
class Softmax : public ScoreRows {
 public:
  static constexpr char kLabel[] = "weft.softmax";

  using ScoreRows::ScoreRows;

  void bind(const Launch& launch) {
    bind_masks(launch);
    scores_ = static_cast<T*>(launch.outputs[0]);
    lse_ = static_cast<T*>(launch.outputs[1]);
  }

  WEFT_INLINE void operator()(const Warp& warp, Index row) const {
    const Facts facts = facts_of(row);
    const Index visible = visible_keys<T>(facts);
    T* scores = scores_ + row * block_.row_stride;
    const T largest = warp.largest<T>(visible, [&](Index key) { return scores[key]; });
    const auto weight = [&](Index key) { return fast_exp(scores[key] - largest); };
    const T total = warp.sum<T>(visible, weight);
    warp.each(1, [&](Index) { lse_[facts.in[kLse]] = largest + fast_log(total); });
    const DropoutMask mask = mask_.now();
    const T share = 1 / total;
    warp.each(block_.keys, [&](Index key) {
      scores[key] = key < visible ? weight(key) * share * kept<T>(mask, facts.in[kMask] + key) : 0;
    });
  }

 private:
  T* scores_ = nullptr;
  T* lse_ = nullptr;
};

template <class T>
class SoftmaxGrad : public ScoreRows {
 public:
  static constexpr char kLabel[] = "weft.softmax_dx";

  using ScoreRows::ScoreRows;

  void bind(const Launch& launch) {
    bind_masks(launch);
    dy_ = static_cast<const T*>(launch.inputs[0]);
    y_ = static_cast<const T*>(launch.inputs[1]);
    lse_ = static_cast<const T*>(launch.inputs[2]);
    scores_ = static_cast<T*>(launch.outputs[0]);
    dscores_ = static_cast<T*>(launch.outputs[1]);
  }

  WEFT_INLINE void operator()(const Warp& warp, Index row) const {
    const Facts facts = facts_of(row);
    const Index visible = visible_keys<T>(facts);
    const T* dy = dy_ + facts.in[kDy] * d_;
    const T* y = y_ + facts.in[kY] * d_;
    // A softmax's gradient is relative to its weighted mean, which comes to dy . y.
    const T mean = warp.sum<T>(d_, [&](Index i) { return dy[i] * y[i]; });
    const T lse = lse_[facts.in[kLse]];
    const DropoutMask mask = mask_.now();
    T* scores = scores_ + row * block_.row_stride;
    T* dscores = dscores_ + row * block_.row_stride;
    warp.each(block_.keys, [&](Index key) {
      if (key >= visible) {
        scores[key] = dscores[key] = 0;
        return;
      }
      const T weight = fast_exp(scores[key] - lse);
      const T factor = kept<T>(mask, facts.in[kMask] + key);
      dscores[key] = weight * (dscores[key] * factor - mean);
      scores[key] = weight * factor;
    });
  }

 private:
  const T* dy_ = nullptr;
  const T* y_ = nullptr;
  const T* lse_ = nullptr;
  T* scores_ = nullptr;
  T* dscores_ = nullptr;
};

}  // namespace

std::unique_ptr<Kernel> make_softmax(const AttentionProblem& problem, const ScoreBlock& block) {
  const DType dtype = result_type(problem.q.dtype);
  return problem.backward ? make_in_f32_or_f64<SoftmaxGrad>(dtype, problem, block)
                          : make_in_f32_or_f64<Softmax>(dtype, problem, block);
}

}  // namespace weft::kernels::gpu

namespace weft::kernels {

std::unique_ptr<Kernel> make_norm(const Call& call) {
  return gpu::make_in_f32_or_f64<gpu::Norm>(call.outputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_norm_grad(const Call& call) {
  return gpu::make_in_f32_or_f64<gpu::NormGrad>(call.outputs.at(0).dtype, call);
}

}  // namespace weft::kernels
