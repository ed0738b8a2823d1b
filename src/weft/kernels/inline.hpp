#pragma once

// Marks a function that inner loops call, on the host or on a device. A loop is vectorised only if
// all its calls are inlined. This needs no Kokkos header, which would be slow to compile.
#if defined(__CUDACC__) || defined(__HIPCC__)
#define WEFT_INLINE __host__ __device__ __forceinline__
#else
#define WEFT_INLINE [[gnu::always_inline]] inline
#endif
