// A linear-chain CRF by the forward and backward algorithm, and its best path. A lane has a tag.

#include "weft/kernels/portable/bound_tensors.hpp"

namespace weft::kernels {
namespace {

template <class T>
class Chains : public BoundTensors {
 public:
  explicit Chains(const Call& call)
      : batch_(call.inputs.at(0).shape.at(0)),
        times_(call.inputs[0].shape.at(1)),
        tags_(call.inputs[0].shape.at(2)) {}

  Index count() const { return batch_; }

 protected:
  WEFT_INLINE Index length_of(Index sample) const {
    return count_within(input<T>(1)[sample], times_);
  }
  WEFT_INLINE double emission(Index sample, Index t, Index tag) const {
    return input<T>(0)[(sample * times_ + t) * tags_ + tag];
  }
  WEFT_INLINE double transition(Index from, Index to) const {
    return input<T>(2)[from * tags_ + to];
  }
  WEFT_INLINE double start(Index tag) const { return input<T>(3)[tag]; }
  WEFT_INLINE double end(Index tag) const { return input<T>(4)[tag]; }
  WEFT_INLINE Index given(Index sample, Index t) const {
    return count_within(input<T>(5)[sample * times_ + t], tags_ - 1);
  }

  // Of all paths, from the last time's row of alpha.
  WEFT_INLINE double log_total(const double* last) const {
    return log_sum(tags_, [&](Index tag) { return last[tag] + end(tag); });
  }

  Index batch_, times_, tags_;
};

template <class T>
class Crf : public Chains<T> {
 public:
  static constexpr char kLabel[] = "weft.crf";

  using Chains<T>::Chains;

  WEFT_INLINE void operator()(const Team& team, Index sample) const {
    const Index tags = this->tags_;
    const Index length = this->length_of(sample);
    double* alpha = this->template output<double>(1) + sample * this->times_ * tags;
    for (Index t = 0; t < this->times_; ++t) {
      team.each(tags, [&](Index to) {
        const auto from = [&](Index tag) {
          return alpha[(t - 1) * tags + tag] + this->transition(tag, to);
        };
        alpha[t * tags + to] = t >= length ? 0
                                           : this->emission(sample, t, to) +
                                                 (t == 0 ? this->start(to) : log_sum(tags, from));
      });
    }
    team.each(1, [&](Index) {
      const double loss =
          length == 0 ? 0 : this->log_total(alpha + (length - 1) * tags) - score(sample, length);
      this->template output<T>(0)[sample] = static_cast<T>(loss);
    });
  }

 private:
  WEFT_INLINE double score(Index sample, Index length) const {
    double sum = this->start(this->given(sample, 0)) + this->end(this->given(sample, length - 1));
    for (Index t = 0; t < length; ++t) {
      sum += this->emission(sample, t, this->given(sample, t));
      if (t > 0) sum += this->transition(this->given(sample, t - 1), this->given(sample, t));
    }
    return sum;
  }
};

// The gradient of a score is the probability that a path has it, less 1 if the given path does.
template <class T>
class CrfGrad : public Chains<T> {
 public:
  static constexpr char kLabel[] = "weft.crf_grad";

  using Chains<T>::Chains;

  std::size_t workspace_bytes() const {
    return sizeof(double) * this->batch_ * (this->tags_ + 2) * this->tags_;
  }

  WEFT_INLINE void operator()(const Team& team, Index sample) const {
    const Index tags = this->tags_;
    const Index length = this->length_of(sample);
    const double* alpha = this->template input<double>(6) + sample * this->times_ * tags;
    const double scale = this->template input<T>(7)[sample];
    T* demissions = this->template output<T>(0) + sample * this->times_ * tags;
    // Two rows of beta, with their emissions, and then the expected number of each transition.
    double* rows = this->template workspace<double>() + sample * (tags + 2) * tags;
    double* counts = rows + 2 * tags;
    team.each(tags * tags, [&](Index i) { counts[i] = 0; });
    team.each((this->times_ - length) * tags, [&](Index i) { demissions[length * tags + i] = 0; });
    const double total = length == 0 ? 0 : this->log_total(alpha + (length - 1) * tags);
    for (Index t = length - 1; t >= 0; --t) {
      const double* after = rows + (t + 1) % 2 * tags;
      team.each(tags, [&](Index tag) {
        const double here = alpha[t * tags + tag] - total;
        const bool is_given = tag == this->given(sample, t);
        double onward = this->end(tag);
        if (t + 1 < length) {
          const auto to = [&](Index next) { return this->transition(tag, next) + after[next]; };
          onward = log_sum(tags, to);
          for (Index next = 0; next < tags; ++next)
            counts[tag * tags + next] += std::exp(here + to(next));
          if (is_given) counts[tag * tags + this->given(sample, t + 1)] -= 1;
        }
        rows[t % 2 * tags + tag] = onward + this->emission(sample, t, tag);
        demissions[t * tags + tag] =
            static_cast<T>(scale * (std::exp(here + onward) - (is_given ? 1 : 0)));
      });
    }
    team.each(tags * tags, [&](Index i) {
      this->template output<T>(1)[sample * tags * tags + i] = static_cast<T>(scale * counts[i]);
    });
    team.each(tags, [&](Index tag) {
      this->template output<T>(2)[sample * tags + tag] = demissions[tag];
      this->template output<T>(3)[sample * tags + tag] =
          length == 0 ? 0 : demissions[(length - 1) * tags + tag];
    });
  }
};

template <class T>
class Viterbi : public Chains<T> {
 public:
  static constexpr char kLabel[] = "weft.viterbi";

  using Chains<T>::Chains;

  std::size_t workspace_bytes() const {
    return sizeof(double) * this->batch_ * this->times_ * this->tags_;
  }

  WEFT_INLINE void operator()(const Team& team, Index sample) const {
    const Index tags = this->tags_;
    const Index length = this->length_of(sample);
    double* best = this->template workspace<double>() + sample * this->times_ * tags;
    // The tag at t from which a path goes on best to `next`, or with -1 to the end.
    const auto choose = [&](Index t, Index next) {
      const auto score = [&](Index tag) {
        return best[t * tags + tag] + (next < 0 ? this->end(tag) : this->transition(tag, next));
      };
      Index chosen = 0;
      for (Index tag = 1; tag < tags; ++tag) chosen = score(tag) > score(chosen) ? tag : chosen;
      return chosen;
    };
    for (Index t = 0; t < length; ++t) {
      team.each(tags, [&](Index to) {
        const Index from = t == 0 ? 0 : choose(t - 1, to);
        best[t * tags + to] =
            this->emission(sample, t, to) +
            (t == 0 ? this->start(to) : best[(t - 1) * tags + from] + this->transition(from, to));
      });
    }
    team.each(1, [&](Index) {
      std::int32_t* path = this->template output<std::int32_t>(0) + sample * this->times_;
      for (Index t = this->times_ - 1; t >= 0; --t)
        path[t] = t >= length
                      ? 0
                      : static_cast<std::int32_t>(choose(t, t + 1 == length ? -1 : path[t + 1]));
    });
  }
};

}  // namespace

std::unique_ptr<Kernel> make_crf(const Call& call) {
  return gpu::make_in_f32_or_f64<Crf>(call.inputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_crf_grad(const Call& call) {
  return gpu::make_in_f32_or_f64<CrfGrad>(call.inputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_viterbi(const Call& call) {
  return gpu::make_in_f32_or_f64<Viterbi>(call.inputs.at(0).dtype, call);
}

}  // namespace weft::kernels
