#include "weft/kernels/cells.hpp"

#include "weft/kernels/gpu/forms/launch.hpp"
#include "weft/kernels/gpu/parts.hpp"

namespace weft::kernels::gpu {
namespace {

// A thread has one element of one sample's state. A sample that has ended writes the padding.
template <class T, class Cell>
class CellStep {
 public:
  static constexpr char kLabel[] = "weft.cell";

  CellStep(const Recurrence& problem, Index step) : p_(problem), step_(step) {}

  Index count() const { return p_.batch * p_.width; }

  void bind(const Launch& launch) {
    cell_ = Cell(launch, p_.width);
    lengths_ = static_cast<const T*>(launch.inputs[2]);
    const auto rows = launch.outputs.last(3);
    rows_ = {static_cast<T*>(rows[0]), static_cast<T*>(rows[1]), static_cast<T*>(rows[2])};
  }

  KOKKOS_INLINE_FUNCTION void operator()(Index element) const {
    const Index sample = element / p_.width;
    const Index j = element % p_.width;
    const Index length = count_within(lengths_[sample], p_.times);
    if (step_ >= length) return cell_.pad(sample * p_.times + step_, j);
    cell_.step(sample * p_.times + (p_.reverse ? length - 1 - step_ : step_), j,
               {rows_.gates + sample * p_.gates, rows_.state + sample * p_.width,
                rows_.carried + sample * p_.width});
  }

 private:
  Recurrence p_;
  Index step_;
  Cell cell_;
  const T* lengths_ = nullptr;
  CellRows<T> rows_{};
};

template <class T, class Cell>
using CellKernel = BodyKernel<CellStep<T, Cell>>;

}  // namespace

std::unique_ptr<Kernel> make_cell(const Recurrence& problem, Index step) {
  return make_for_cell<CellKernel>(problem, step);
}

}  // namespace weft::kernels::gpu
