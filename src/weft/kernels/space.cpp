#include "weft/kernels/space.hpp"

#include "weft/kernels/parallel.hpp"

namespace weft::kernels {

const Space& space() {
  // Never destroyed, since that would be after Kokkos has ended.
  static const Space* const instance = new Space();
  return *instance;
}

bool kokkos_is_running() { return Kokkos::is_initialized(); }

void start_kokkos(int threads, int gpu) {
#if KOKKOS_VERSION >= 30700
  if (Kokkos::is_finalized()) throw Error("Kokkos cannot be started twice in one process");
  Kokkos::initialize(Kokkos::InitializationSettings()
                         .set_num_threads(threads)
                         .set_device_id(gpu)
                         .set_disable_warnings(true));
#else
  Kokkos::InitArguments arguments(threads);
  arguments.device_id = gpu;
  arguments.disable_warnings = true;
  Kokkos::initialize(arguments);
#endif
}

void stop_kokkos() { Kokkos::finalize(); }

void* kokkos_stream() {
#ifdef KOKKOS_ENABLE_CUDA
  return space().cuda_stream();
#else
  return nullptr;
#endif
}

}  // namespace weft::kernels
