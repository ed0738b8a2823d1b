cmake_minimum_required(VERSION 3.22)
project(WeftHeat LANGUAGES CXX)

set(CMAKE_CXX_EXTENSIONS OFF)  # as Kokkos asks
if(NOT TARGET Weft::weft)
  find_package(Weft REQUIRED)
endif()

add_executable(weft-heat heat.cpp)
target_link_libraries(weft-heat PRIVATE Weft::weft)
