# A back end is a choice of these parts. They define the same functions, so linking selects one.

# weft_kernel_part(name GLOBS patterns... [EXCLUDE regex] [LINKS libraries...])
function(weft_kernel_part name)
  cmake_parse_arguments(ARG "" "EXCLUDE" "GLOBS;LINKS" ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${ARG_GLOBS})
  if(ARG_EXCLUDE)
    list(FILTER sources EXCLUDE REGEX "${ARG_EXCLUDE}")
  endif()
  add_library(weft_kernels_${name} OBJECT ${sources})
  target_link_libraries(weft_kernels_${name} PRIVATE weft_ops ${ARG_LINKS})
endfunction()

function(weft_back_end target)
  add_library(${target} STATIC)
  list(TRANSFORM ARGN PREPEND weft_kernels_)
  target_link_libraries(${target} PUBLIC weft_ops PRIVATE ${ARGN})
endfunction()

set(common kernel loops map_code map_plan problems shard_sum staged_product)
list(TRANSFORM common APPEND .cpp OUTPUT_VARIABLE common_sources)
weft_kernel_part(common GLOBS ${common_sources})
weft_kernel_part(space GLOBS space.cpp LINKS Kokkos::kokkos)
weft_kernel_part(portable GLOBS portable/*.cpp LINKS Kokkos::kokkos)

if(WEFT_CUDA OR WEFT_TESTS)
  weft_kernel_part(gpu GLOBS gpu/*.cpp)
  weft_kernel_part(forms GLOBS gpu/forms/*.cpp LINKS Kokkos::kokkos)
endif()
if(WEFT_CUDA_TOOLKIT)
  # Headers only, so that a test can link its own cuBLASLt and cuDNN.
  weft_kernel_part(libraries GLOBS cuda/*.cpp EXCLUDE "/(device|stream)\\.cpp$")
  target_include_directories(weft_kernels_libraries SYSTEM
    PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${cudnn_INCLUDE_DIR})
  weft_kernel_part(cuda_device GLOBS cuda/device.cpp cuda/stream.cpp
    LINKS CUDA::cudart CUDA::cublasLt Weft::cudnn)
  set(cuda_parts common space portable gpu forms libraries cuda_device)
endif()

if(WEFT_CUDA)
  weft_back_end(weft_kernels ${cuda_parts})
  add_library(weft_kernels_cuda ALIAS weft_kernels)
  string(REGEX REPLACE "-O[0-9]" "-O3" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")
  # Only these go through nvcc. Kokkos' launcher would not see the compiler behind ccache.
  foreach(target IN ITEMS weft_kernels_space weft_kernels_portable weft_kernels_forms)
    kokkos_compilation(TARGET ${target})
    set_target_properties(${target} PROPERTIES CXX_COMPILER_LAUNCHER "")
    target_compile_options(${target} PRIVATE -Wno-pedantic -Wno-unknown-pragmas
      $<$<STREQUAL:${Kokkos_CXX_COMPILER_ID},NVIDIA>:--expt-relaxed-constexpr>)
  endforeach()
  return()
endif()

weft_kernel_part(host_device GLOBS device.cpp stream.cpp LINKS Kokkos::kokkos)
weft_kernel_part(cpu GLOBS cpu/*.cpp LINKS Kokkos::kokkos Weft::dnnl)
weft_back_end(weft_kernels common space portable host_device cpu)

# No -ffast-math: it would remove the checks for NaN.
target_compile_options(weft_kernels_cpu PRIVATE
  ${WEFT_FULL_OPTIMISATION} -fno-math-errno -fno-trapping-math -fopenmp-simd)
target_compile_options(weft_kernels_portable PRIVATE
  ${WEFT_FULL_OPTIMISATION} -fno-math-errno -fopenmp-simd)
# An element's bits must not depend on which steps of a map run together.
set_source_files_properties(cpu/strip_machine.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
if(WEFT_SANITIZE)
  # Otherwise a tile's sums live in checked memory, and products take twelve times as long.
  set_source_files_properties(cpu/blocked_product.cpp cpu/attention.cpp cpu/recurrent.cpp
    cpu/winograd.cpp PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize-address-use-after-scope")
endif()
if(WEFT_NATIVE)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-march=native WEFT_HAVE_MARCH_NATIVE)
  check_cxx_compiler_flag(-mprefer-vector-width=512 WEFT_HAVE_WIDE_VECTORS)
  target_compile_options(weft_kernels_cpu PRIVATE
    $<$<BOOL:${WEFT_HAVE_MARCH_NATIVE}>:-march=native>
    $<$<BOOL:${WEFT_HAVE_WIDE_VECTORS}>:-mprefer-vector-width=512>)
endif()

if(WEFT_TESTS)
  # The GPU's kernels on the host. A test brings what stands in for NVIDIA's libraries.
  target_compile_options(weft_kernels_forms PRIVATE -fopenmp-simd)
  weft_back_end(weft_kernels_on_host common space portable host_device gpu forms)
endif()
if(WEFT_CUDA_TOOLKIT)
  # All of the CUDA back end but its Kokkos, which shows that it compiles and links.
  weft_back_end(weft_kernels_cuda ${cuda_parts})
endif()
