cmake_minimum_required(VERSION 3.22)
project(WeftCustomOp LANGUAGES CXX)

set(CMAKE_CXX_EXTENSIONS OFF)  # as Kokkos asks
if(NOT TARGET Weft::weft)
  find_package(Weft REQUIRED)
endif()

add_library(swish OBJECT swish.cpp)
target_link_libraries(swish PUBLIC Weft::weft)

add_executable(weft-swish main.cpp)
target_link_libraries(weft-swish PRIVATE swish)

add_executable(check-swish check.cpp)
target_link_libraries(check-swish PRIVATE swish)
