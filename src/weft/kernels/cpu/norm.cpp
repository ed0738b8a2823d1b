#include <cmath>

#include "weft/kernels/fold.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/norm_tensors.hpp"
#include "weft/kernels/parallel.hpp"

namespace weft::kernels {
namespace {

// A task is one row.
class RowTasks {
 public:
  explicit RowTasks(const Call& call)
      : width_(call.outputs[0].shape.back()),
        rows_(volume(call.outputs[0].shape) / width_),
        share_(1 / static_cast<double>(width_)),
        center_(call.attrs.flag("center")) {}

  Index count() const { return rows_; }

 protected:
  template <class T, class Term>
  WEFT_INLINE T mean_of(const Term& term) const {
    return static_cast<T>(long_sum<T>(width_, term) * share_);
  }

  Index width_;
  Index rows_;
  double share_;
  bool center_;
};

template <class T>
class NormTasks : public RowTasks, public NormTensors<T> {
 public:
  static constexpr char kLabel[] = "weft.norm";

  explicit NormTasks(const Call& call)
      : RowTasks(call), eps_(static_cast<T>(call.attrs.number("eps"))) {}

  KOKKOS_INLINE_FUNCTION void operator()(Index row) const {
    const T* x = this->x_ + row * width_;
    const T mean = center_ ? mean_of<T>([=](Index i) { return x[i]; }) : T{0};
    const T variance = mean_of<T>([=](Index i) { return (x[i] - mean) * (x[i] - mean); });
    const T rstd = 1 / std::sqrt(variance + eps_);
    this->mean_[row] = mean;
    this->rstd_[row] = rstd;

    const T* weight = this->weight_;
    const T* bias = this->bias_;
    T* y = this->y_ + row * width_;
    if (bias == nullptr) {
#pragma omp simd
      for (Index i = 0; i < width_; ++i) y[i] = (x[i] - mean) * rstd * weight[i];
      return;
    }
#pragma omp simd
    for (Index i = 0; i < width_; ++i) y[i] = (x[i] - mean) * rstd * weight[i] + bias[i];
  }

 private:
  T eps_;
};

template <class T>
class NormGradTasks : public RowTasks, public NormGradTensors<T> {
 public:
  static constexpr char kLabel[] = "weft.norm_grad";

  using RowTasks::RowTasks;

  // The gradient of the normalised row, less its parts along that row and along a constant one.
  KOKKOS_INLINE_FUNCTION void operator()(Index row) const {
    const T* dy = this->dy_ + row * width_;
    const T* x = this->x_ + row * width_;
    const T* weight = this->weight_;
    const T mean = this->mean_[row];
    const T rstd = this->rstd_[row];
    const auto grad = [=](Index i) { return dy[i] * weight[i]; };
    const auto normalised = [=](Index i) { return (x[i] - mean) * rstd; };
    const T along_row = mean_of<T>([=](Index i) { return grad(i) * normalised(i); });
    const T along_constant = center_ ? mean_of<T>(grad) : T{0};

    T* dx = this->dx_ + row * width_;
#pragma omp simd
    for (Index i = 0; i < width_; ++i) {
      dx[i] = rstd * (grad(i) - along_constant - normalised(i) * along_row);
    }
  }
};

}  // namespace

std::unique_ptr<Kernel> make_norm(const Call& call) { return make_float_kernel<NormTasks>(call); }

std::unique_ptr<Kernel> make_norm_grad(const Call& call) {
  return make_float_kernel<NormGradTasks>(call);
}

}  // namespace weft::kernels
