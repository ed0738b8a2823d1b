#pragma once

// The life of Kokkos, for sources that do not include it.

namespace weft::kernels {

bool kokkos_is_running();
// `gpu` is an index among the visible ones, and means nothing to a Kokkos without a GPU back end.
void start_kokkos(int threads, int gpu);
void stop_kokkos();

// The cudaStream_t of the instance that all kernels run on, or null on the host.
void* kokkos_stream();

}  // namespace weft::kernels
