# The compiler links neither MPI nor Kokkos, so one process can plan for any number of ranks.
weft_library(base LINKS Weft::xxhash)
weft_library(ir USES base)
weft_library(ops USES ir)
weft_library(autodiff USES ops)
weft_library(nn USES autodiff)
weft_library(sharding USES ir)
weft_library(partition USES sharding ops)
weft_library(passes USES partition)
weft_library(deck USES nn sharding LINKS yaml-cpp::yaml-cpp)
weft_library(compile USES deck passes LINKS nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)

add_subdirectory(kernels)
weft_library(comm USES base)
target_link_libraries(weft_comm PUBLIC MPI::MPI_CXX)
weft_library(io USES comm
  LINKS HDF5::HDF5 ZLIB::ZLIB Weft::xxhash nlohmann_json::nlohmann_json Threads::Threads)
add_subdirectory(fabric)
weft_library(runtime USES compile kernels fabric)
weft_library(train USES runtime io LINKS nlohmann_json::nlohmann_json Threads::Threads)
weft_library(inference USES train LINKS nlohmann_json::nlohmann_json)
weft_library(cli USES inference LINKS CLI11::CLI11)
target_compile_definitions(weft_cli PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

target_compile_options(weft_io PRIVATE -O2)
set_source_files_properties(comm/combine.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math;-fopenmp-simd")
