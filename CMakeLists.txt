cmake_minimum_required(VERSION 3.22)
project(Weft VERSION 0.1.0 LANGUAGES C CXX)

option(WEFT_WERROR "Treat compiler warnings as errors" OFF)
option(WEFT_NATIVE "Tune the kernels for the CPU that builds them" ON)
option(WEFT_REQUIRE_CUDA "Fail unless Kokkos is built for CUDA" OFF)
option(WEFT_TESTS "Build the tests and benchmarks" ON)

if(NOT CMAKE_BUILD_TYPE AND NOT CMAKE_CONFIGURATION_TYPES)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

include(cmake/Toolchain.cmake)
include(cmake/Dependencies.cmake)
include(cmake/Targets.cmake)

add_subdirectory(src/weft)
add_subdirectory(apps)
include(cmake/Install.cmake)
if(WEFT_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
