#include "weft/kernels/cpu/workers.hpp"

#include "weft/kernels/parallel.hpp"

namespace weft::kernels::cpu {

int worker_count() {
  // The function is static before Kokkos 4, and this form suits both.
  return space().concurrency();
}

void run_workers(const std::string& label, Index count, WorkerFunction function,
                 const void* context) {
  const Index workers = std::min<Index>(count, worker_count());
  const Kokkos::RangePolicy<Space, Kokkos::IndexType<Index>> policy(space(), 0, workers,
                                                                    Kokkos::ChunkSize(1));
  Kokkos::parallel_for(label, policy, [=](Index worker) {
    function(context, even_part({0, count}, workers, worker), static_cast<int>(worker));
  });
}

}  // namespace weft::kernels::cpu
