# The compiler links neither MPI nor Kokkos, so one process can plan for any number of ranks.
weft_library(base LINKS Weft::xxhash)
weft_library(ir USES base)
weft_library(ops USES ir)
weft_library(autodiff USES ops)
weft_library(nn USES autodiff)
weft_library(sharding USES ir)
weft_library(partition USES sharding ops)
weft_library(passes USES partition)
weft_library(deck USES nn sharding LINKS nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)
weft_library(compile USES deck passes)
weft_library(planner USES compile)
weft_library(report USES planner LINKS nlohmann_json::nlohmann_json yaml-cpp::yaml-cpp)

add_subdirectory(kernels)
weft_library(comm USES base)
target_link_libraries(weft_comm PUBLIC MPI::MPI_CXX)
weft_library(io USES comm
  LINKS HDF5::HDF5 ZLIB::ZLIB Weft::xxhash nlohmann_json::nlohmann_json Threads::Threads)
add_subdirectory(fabric)
weft_library(runtime USES compile kernels fabric)
weft_library(calibrate USES runtime planner)
weft_library(train USES calibrate io report LINKS nlohmann_json::nlohmann_json Threads::Threads)
weft_library(inference USES train LINKS nlohmann_json::nlohmann_json)
# Whoever links the sweep chooses the back end that it checks.
weft_library(sweep USES ops)
weft_library(library USES sweep train)
weft_library(cli USES library inference LINKS CLI11::CLI11)
target_compile_definitions(weft_cli PRIVATE WEFT_VERSION="${PROJECT_VERSION}")

target_compile_options(weft_io PRIVATE -O2)
# Where all cores compute, the time to prepare a batch adds to the step.
set(vectorised
  ${WEFT_FULL_OPTIMISATION} -fno-math-errno -fno-trapping-math -fopenmp-simd -ffp-contract=off)
if(WEFT_NATIVE AND WEFT_HAVE_MARCH_NATIVE)
  list(APPEND vectorised -march=native)
endif()
set_source_files_properties(io/element.cpp io/normals.cpp PROPERTIES COMPILE_OPTIONS "${vectorised}")
set_source_files_properties(planner/elimination.cpp planner/stages.cpp planner/unit_costs.cpp
  PROPERTIES COMPILE_OPTIONS -O2)
if(WEFT_CUDA)
  target_compile_definitions(weft_passes PRIVATE WEFT_CUDA)
endif()
set_source_files_properties(comm/combine.cpp PROPERTIES
  COMPILE_OPTIONS "${WEFT_FULL_OPTIMISATION};-fno-trapping-math;-fopenmp-simd")
if(WEFT_NATIVE AND WEFT_HAVE_MARCH_NATIVE)
  set_property(SOURCE comm/combine.cpp APPEND PROPERTY COMPILE_OPTIONS -march=native)
endif()
