# WEFT_CUDA: Kokkos is built for CUDA, so the program gets the GPU back end.
# WEFT_CUDA_TOOLKIT: NVIDIA's libraries are there. Without WEFT_CUDA, the tests still compile and
# link the code that calls them.
set(WEFT_CUDA OFF)
set(WEFT_CUDA_TOOLKIT OFF)
if(CUDA IN_LIST Kokkos_DEVICES)
  set(WEFT_CUDA ON)
elseif(WEFT_REQUIRE_CUDA)
  message(FATAL_ERROR "The Kokkos in ${Kokkos_DIR} is not built for CUDA. Set Kokkos_ROOT to one "
    "that is, in a new build directory.")
endif()

function(weft_find_nvidia_library library header)
  find_path(${library}_INCLUDE_DIR ${header} HINTS ${CUDAToolkit_INCLUDE_DIRS})
  find_library(${library}_LIBRARY ${library} HINTS ${CUDAToolkit_LIBRARY_DIR})
  if(${library}_INCLUDE_DIR AND ${library}_LIBRARY)
    weft_find_library(Weft::${library} ${header} ${library})
    target_link_libraries(Weft::${library} INTERFACE CUDA::cudart)
  endif()
endfunction()

if(WEFT_CUDA OR WEFT_TESTS)
  find_package(CUDAToolkit 12 QUIET)
endif()
if(CUDAToolkit_FOUND)
  weft_find_nvidia_library(cudnn cudnn_graph.h)  # a header that came with cuDNN 9
  weft_find_nvidia_library(nccl nccl.h)
endif()
if(TARGET CUDA::cublasLt AND TARGET Weft::cudnn AND TARGET Weft::nccl)
  set(WEFT_CUDA_TOOLKIT ON)
elseif(WEFT_CUDA)
  message(FATAL_ERROR "The GPU back end needs CUDA 12 or later with cuBLASLt, cuDNN 9 and NCCL. "
    "Add the prefixes of those that are installed apart from CUDA to CMAKE_PREFIX_PATH.")
endif()

if(WEFT_CUDA)
  if(CUDA_RELOCATABLE_DEVICE_CODE IN_LIST Kokkos_OPTIONS)
    message(FATAL_ERROR "Weft links without nvcc, so it needs a Kokkos built without "
      "Kokkos_ENABLE_CUDA_RELOCATABLE_DEVICE_CODE.")
  endif()
  # These would send each link through nvcc.
  get_target_property(options Kokkos::kokkoscore INTERFACE_LINK_OPTIONS)
  string(REGEX REPLACE "-DKOKKOS_DEPENDENCE|-arch=sm_[0-9a-z]+" "" options "${options}")
  set_target_properties(Kokkos::kokkoscore PROPERTIES INTERFACE_LINK_OPTIONS "${options}")
endif()
message(STATUS "GPU back end: ${WEFT_CUDA}; NVIDIA's libraries found: ${WEFT_CUDA_TOOLKIT}")
