// CTC by the forward and backward algorithm. The states are the labels with a blank before, between
// and after them.

#include "weft/kernels/portable/bound_tensors.hpp"

namespace weft::kernels {
namespace {

template <class T>
class Lattices : public BoundTensors {
 public:
  explicit Lattices(const Call& call)
      : batch_(call.inputs.at(0).shape.at(0)),
        times_(call.inputs[0].shape.at(1)),
        classes_(call.inputs[0].shape.at(2)),
        room_(2 * call.inputs.at(1).shape.at(1) + 1),
        blank_(call.attrs.integer("blank")) {}

  Index count() const { return batch_; }

 protected:
  // Of one sample.
  struct Lattice {
    const T* log_p;
    const T* labels;
    Index times, states, classes, blank;

    WEFT_INLINE Index label(Index s) const {
      return s % 2 == 0 ? blank : count_within(labels[s / 2], classes - 1);
    }
    WEFT_INLINE double emission(Index t, Index s) const { return log_p[t * classes + label(s)]; }
    // A path may leave out the blank between two labels that differ.
    WEFT_INLINE bool skips_to(Index s) const {
      return s >= 2 && s < states && label(s) != label(s - 2);
    }

    // From the last time's row of alpha.
    WEFT_INLINE double log_total(const double* alpha, Index room) const {
      if (times == 0) return states == 1 ? 0 : kNever;
      const double* last = alpha + (times - 1) * room + states - 1;
      return log_sum(states > 1 ? 2 : 1, [&](Index i) { return last[-i]; });
    }
  };

  WEFT_INLINE Lattice lattice(Index sample) const {
    return {input<T>(0) + sample * times_ * classes_,
            input<T>(1) + sample * (room_ / 2),
            count_within(input<T>(2)[sample], times_),
            2 * count_within(input<T>(3)[sample], room_ / 2) + 1,
            classes_,
            blank_};
  }

  Index batch_, times_, classes_;
  Index room_;  // for states
  Index blank_;
};

template <class T>
class Ctc : public Lattices<T> {
 public:
  static constexpr char kLabel[] = "weft.ctc";

  using Lattices<T>::Lattices;

  WEFT_INLINE void operator()(const Team& team, Index sample) const {
    const auto l = this->lattice(sample);
    const Index room = this->room_;
    double* alpha = this->template output<double>(1) + sample * this->times_ * room;
    for (Index t = 0; t < this->times_; ++t) {
      team.each(room, [&](Index s) {
        double* here = alpha + t * room + s;
        *here = 0;
        if (t >= l.times || s >= l.states) return;
        const Index ways = l.skips_to(s) ? 3 : s > 0 ? 2 : 1;
        const double start = s < 2 ? 0 : kNever;
        *here = l.emission(t, s) +
                (t == 0 ? start : log_sum(ways, [&](Index i) { return here[-room - i]; }));
      });
    }
    team.each(1, [&](Index) {
      this->template output<T>(0)[sample] = static_cast<T>(-l.log_total(alpha, room));
    });
  }
};

template <class T>
class CtcGrad : public Lattices<T> {
 public:
  static constexpr char kLabel[] = "weft.ctc_grad";

  using Lattices<T>::Lattices;

  std::size_t workspace_bytes() const {
    return sizeof(double) * this->batch_ * kRows * this->room_;
  }

  WEFT_INLINE void operator()(const Team& team, Index sample) const {
    const auto l = this->lattice(sample);
    const Index room = this->room_;
    const double* alpha = this->template input<double>(4) + sample * this->times_ * room;
    const double scale = -this->template input<T>(5)[sample];
    T* result = this->template output<T>(0) + sample * this->times_ * l.classes;
    team.each(this->times_ * l.classes, [&](Index i) { result[i] = 0; });
    const double total = l.log_total(alpha, room);
    if (total == kNever) return;

    double* rows = this->template workspace<double>() + sample * kRows * room;
    double* share = rows + 2 * room;
    // The states of one class form a chain, which its first one sums, so there are no atomics.
    auto* next = reinterpret_cast<Index*>(rows + 3 * room);
    Index* leads = next + room;
    team.each(l.states, [&](Index s) {
      Index later = s + 1;
      while (later < l.states && l.label(later) != l.label(s)) ++later;
      Index earlier = s - 1;
      while (earlier >= 0 && l.label(earlier) != l.label(s)) --earlier;
      next[s] = later;
      leads[s] = earlier < 0 ? 1 : 0;
    });
    for (Index t = l.times - 1; t >= 0; --t) {
      double* beta = rows + t % 2 * room;  // with the emission at t
      const double* after = rows + (t + 1) % 2 * room;
      team.each(l.states, [&](Index s) {
        const Index ways = l.skips_to(s + 2) ? 3 : s + 1 < l.states ? 2 : 1;
        const double end = s + 2 >= l.states ? 0 : kNever;
        const double onward =
            t + 1 == l.times ? end : log_sum(ways, [&](Index i) { return after[s + i]; });
        beta[s] = onward + l.emission(t, s);
        share[s] = std::exp(alpha[t * room + s] + onward - total);
      });
      team.each(l.states, [&](Index s) {
        if (leads[s] == 0) return;
        double sum = 0;
        for (Index same = s; same < l.states; same = next[same]) sum += share[same];
        result[t * l.classes + l.label(s)] = static_cast<T>(scale * sum);
      });
    }
  }

 private:
  static constexpr Index kRows = 5;
};

// A thread has one sample.
template <class T>
class Collapse : public BoundTensors {
 public:
  static constexpr char kLabel[] = "weft.collapse";

  explicit Collapse(const Call& call)
      : batch_(call.inputs.at(0).shape.at(0)),
        times_(call.inputs[0].shape.at(1)),
        blank_(call.attrs.integer("blank")) {}

  Index count() const { return batch_; }

  KOKKOS_INLINE_FUNCTION void operator()(Index sample) const {
    const T* path = input<T>(0) + sample * times_;
    std::int32_t* labels = output<std::int32_t>(0) + sample * times_;
    const Index times = count_within(input<T>(1)[sample], times_);
    Index found = 0;
    for (Index t = 0; t < times; ++t) {
      const Index label = count_within(path[t], std::numeric_limits<std::int32_t>::max());
      if (label != blank_ && (t == 0 || path[t] != path[t - 1]))
        labels[found++] = static_cast<std::int32_t>(label);
    }
    output<T>(1)[sample] = static_cast<T>(found);
    for (; found < times_; ++found) labels[found] = 0;
  }

 private:
  Index batch_, times_, blank_;
};

// A thread has one sample, and keeps one row of its table.
template <class T>
class EditDistance : public BoundTensors {
 public:
  static constexpr char kLabel[] = "weft.distance";

  explicit EditDistance(const Call& call)
      : batch_(call.inputs.at(0).shape.at(0)),
        rows_(call.inputs[0].shape.at(1)),
        columns_(call.inputs.at(1).shape.at(1)) {}

  Index count() const { return batch_; }
  std::size_t workspace_bytes() const { return sizeof(Index) * batch_ * (columns_ + 1); }

  KOKKOS_INLINE_FUNCTION void operator()(Index sample) const {
    const T* a = input<T>(0) + sample * rows_;
    const T* b = input<T>(1) + sample * columns_;
    const Index rows = count_within(input<T>(2)[sample], rows_);
    const Index columns = count_within(input<T>(3)[sample], columns_);
    Index* cost = workspace<Index>() + sample * (columns_ + 1);
    for (Index j = 0; j <= columns; ++j) cost[j] = j;
    for (Index i = 0; i < rows; ++i) {
      Index diagonal = cost[0]++;
      for (Index j = 0; j < columns; ++j) {
        const Index replaced = diagonal + (a[i] == b[j] ? 0 : 1);
        diagonal = cost[j + 1];
        cost[j + 1] = smaller(replaced, smaller(diagonal, cost[j]) + 1);
      }
    }
    output<T>(0)[sample] = static_cast<T>(cost[columns]);
  }

 private:
  Index batch_, rows_, columns_;
};

}  // namespace

std::unique_ptr<Kernel> make_ctc(const Call& call) {
  return gpu::make_in_f32_or_f64<Ctc>(call.inputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_ctc_grad(const Call& call) {
  return gpu::make_in_f32_or_f64<CtcGrad>(call.inputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_ctc_collapse(const Call& call) {
  return gpu::make_in_f32_or_f64<Collapse>(call.inputs.at(0).dtype, call);
}

std::unique_ptr<Kernel> make_edit_distance(const Call& call) {
  return gpu::make_in_f32_or_f64<EditDistance>(call.inputs.at(0).dtype, call);
}

}  // namespace weft::kernels
