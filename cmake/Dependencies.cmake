find_package(fmt REQUIRED)
find_package(yaml-cpp REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)
find_package(Threads REQUIRED)

set(MPI_CXX_SKIP_MPICXX ON)
find_package(MPI REQUIRED COMPONENTS C CXX)

set(HDF5_PREFER_PARALLEL ON)
find_package(HDF5 REQUIRED COMPONENTS C)
if(NOT HDF5_IS_PARALLEL)
  message(FATAL_ERROR "Weft needs a parallel (MPI) build of HDF5")
endif()

# Otherwise a Kokkos for CUDA would take over the compilation of every source.
set(Kokkos_LAUNCH_COMPILER OFF)
find_package(Kokkos REQUIRED)
foreach(device IN ITEMS HIP SYCL OPENMPTARGET OPENACC)
  if(device IN_LIST Kokkos_DEVICES)
    message(FATAL_ERROR "The Kokkos in ${Kokkos_DIR} is built for ${device}, for which Weft has no "
      "back end. Set Kokkos_ROOT to a Kokkos with Serial, OpenMP or CUDA.")
  endif()
endforeach()
include(${CMAKE_CURRENT_LIST_DIR}/DebianKokkos.cmake)

# yaml-cpp has a namespaced target only from 0.8 on.
if(NOT TARGET yaml-cpp::yaml-cpp)
  add_library(yaml-cpp::yaml-cpp ALIAS yaml-cpp)
endif()

# For libraries whose packages do not all ship a CMake config that works.
function(weft_find_library target header library)
  find_path(${library}_INCLUDE_DIR ${header} REQUIRED)
  find_library(${library}_LIBRARY ${library} REQUIRED)
  add_library(${target} UNKNOWN IMPORTED)
  set_target_properties(${target} PROPERTIES
    IMPORTED_LOCATION ${${library}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${library}_INCLUDE_DIR})
endfunction()

weft_find_library(Weft::xxhash xxhash.h xxhash)
include(${CMAKE_CURRENT_LIST_DIR}/Cuda.cmake)
if(NOT WEFT_CUDA)
  weft_find_library(Weft::dnnl oneapi/dnnl/dnnl.h dnnl)
endif()
