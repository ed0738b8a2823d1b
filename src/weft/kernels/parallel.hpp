#pragma once

#include <Kokkos_Core.hpp>
#include <cstddef>
#include <memory>
#include <vector>

#include "weft/base/error.hpp"
#include "weft/kernels/device.hpp"
#include "weft/kernels/kernel.hpp"
#include "weft/kernels/side_thread.hpp"

// How kernels are launched. This is the one header that includes Kokkos, which is slow to compile.

namespace weft::kernels {

using Space = Kokkos::DefaultExecutionSpace;

// The instance that orders all work. From Kokkos 4 on, making one for each launch would allocate.
const Space& space();

// Runs `tasks(i)` for i in [0, count), under the label Tasks::kLabel. A task is sized for a core.
template <class Tasks>
void for_each_task(Index count, const Tasks& tasks) {
  static_assert(sizeof(Tasks::kLabel) <= 16, "a longer label would allocate as a std::string");
#ifndef KOKKOS_ENABLE_CUDA
  if (is_side_thread()) {
    for (Index i = 0; i < count; ++i) tasks(i);
    return;
  }
#endif
  Kokkos::parallel_for(Tasks::kLabel,
                       Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>>(space(), 0, count),
                       tasks);
}

// A kernel of one launch. `Tasks` is made from the call and has count() tasks; bind(launch) gives
// it the tensors.
template <class Tasks>
class TaskKernel final : public Kernel {
 public:
  explicit TaskKernel(const Call& call) : tasks_(call) {}

  void run(const Launch& launch) override {
    tasks_.bind(launch);
    for_each_task(tasks_.count(), tasks_);
  }

 private:
  Tasks tasks_;
};

// A copy of a table that kernels can read.
template <class Item>
Buffer upload(const std::vector<Item>& items) {
  Buffer buffer(items.size() * sizeof(Item));
  copy_to_device(buffer.data(), items.data(), buffer.size());
  return buffer;
}

// Makes `ForF32` or `ForF64`, by the dtype of the call's first output.
template <class ForF32, class ForF64>
std::unique_ptr<Kernel> make_by_precision(const Call& call) {
  const DType dtype = call.outputs.at(0).dtype;
  if (dtype == DType::f32) return std::make_unique<ForF32>(call);
  require(dtype == DType::f64, "this kernel is called in f32 or f64");
  return std::make_unique<ForF64>(call);
}

template <template <class> class Tasks>
std::unique_ptr<Kernel> make_float_kernel(const Call& call) {
  return make_by_precision<TaskKernel<Tasks<float>>, TaskKernel<Tasks<double>>>(call);
}

}  // namespace weft::kernels
