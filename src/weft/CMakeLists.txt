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

weft_library(kernels USES ops LINKS Kokkos::kokkos Weft::dnnl)
weft_library(comm USES base)
target_link_libraries(weft_comm PUBLIC MPI::MPI_CXX)
weft_library(io USES comm
  LINKS HDF5::HDF5 ZLIB::ZLIB Weft::xxhash nlohmann_json::nlohmann_json Threads::Threads)
weft_library(runtime USES compile kernels comm)
weft_library(train USES runtime io LINKS nlohmann_json::nlohmann_json Threads::Threads)
weft_library(inference USES train LINKS nlohmann_json::nlohmann_json)
weft_library(cli USES inference LINKS CLI11::CLI11)
target_compile_definitions(weft_cli PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

# No -ffast-math: it would remove the checks for NaN.
target_compile_options(weft_kernels PRIVATE -O3 -fno-math-errno -fno-trapping-math -fopenmp-simd)
target_compile_options(weft_io PRIVATE -O2)
set_source_files_properties(comm/combine.cpp PROPERTIES
  COMPILE_OPTIONS "-O3;-fno-trapping-math;-fopenmp-simd")
if(WEFT_NATIVE)
  include(CheckCXXCompilerFlag)
  check_cxx_compiler_flag(-march=native WEFT_HAVE_MARCH_NATIVE)
  check_cxx_compiler_flag(-mprefer-vector-width=512 WEFT_HAVE_WIDE_VECTORS)
  target_compile_options(weft_kernels PRIVATE
    $<$<BOOL:${WEFT_HAVE_MARCH_NATIVE}>:-march=native>
    $<$<BOOL:${WEFT_HAVE_WIDE_VECTORS}>:-mprefer-vector-width=512>)
endif()
