set(collective_tests ../comm/network_test.cpp gpu_subject.cpp)

if(WEFT_CUDA)
  weft_test(fabric RANKS 1 2 4 SOURCES ${collective_tests} LINKS weft_fabric weft_kernels weft_mpi_main)
  target_compile_options(test_fabric PRIVATE -O1)
  set_tests_properties(fabric.1 fabric.2 fabric.4 PROPERTIES
    LABELS gpu SKIP_REGULAR_EXPRESSION "Skipped for want of a GPU;libcuda.so.1: cannot open")
  return()
endif()

# The GPU's networks, compiled against NCCL's own header where there is one.
file(GLOB gpu_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/weft/fabric/gpu/*.cpp)
add_library(weft_fabric_gpu OBJECT ${gpu_sources})
target_link_libraries(weft_fabric_gpu PUBLIC weft_comm weft_ops)
if(WEFT_CUDA_TOOLKIT)
  target_include_directories(weft_fabric_gpu SYSTEM
    PUBLIC ${nccl_INCLUDE_DIR} ${CUDAToolkit_INCLUDE_DIRS})
  # Never run. It shows that NVIDIA's library has every function that is called.
  add_executable(fabric_links_nccl ${PROJECT_SOURCE_DIR}/apps/weft.cpp)
  target_link_libraries(fabric_links_nccl PRIVATE weft_fabric_gpu weft_cli Weft::nccl)
else()
  target_include_directories(weft_fabric_gpu SYSTEM PUBLIC include)
endif()

add_library(weft_double_objects OBJECT double_nccl.cpp double_streams.cpp)
target_include_directories(weft_double_objects PRIVATE ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(weft_double_objects PRIVATE weft_fabric_gpu)

# Objects come before libraries in a link, so these displace the CPU's streams and network.
add_library(weft_double INTERFACE)
target_sources(weft_double INTERFACE
  $<TARGET_OBJECTS:weft_double_objects> $<TARGET_OBJECTS:weft_fabric_gpu>)
target_link_libraries(weft_double INTERFACE weft_comm weft_kernels)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS double_streams.cpp)
file(STRINGS double_streams.cpp wrapped REGEX "^WRAP\\(")
list(TRANSFORM wrapped REPLACE "^WRAP\\(([^,]+),.*" "LINKER:--wrap=\\1")
target_link_options(weft_double INTERFACE ${wrapped})

weft_test(nccl RANKS 1 2 3 6 SOURCES ${collective_tests} nccl_test.cpp
  LINKS weft_double weft_mpi_main)
set_source_files_properties(../comm/network_test.cpp PROPERTIES COMPILE_OPTIONS -O1)

add_test(NAME shared_gpu.5 COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 5
  $<TARGET_FILE:test_nccl> --gtest_brief=1)
set_tests_properties(shared_gpu.5 PROPERTIES
  ENVIRONMENT "${WEFT_TEST_ENVIRONMENT};DOUBLE_GPUS=2" TIMEOUT ${WEFT_TEST_SECONDS})

# The resharder's own collectives, from random models and layouts.
file(GLOB property_sources CONFIGURE_DEPENDS ../property/*.cpp)
weft_test(nccl_property RANKS 6 SOURCES ${property_sources} LINKS weft_double weft_test_trial)
set_property(TEST nccl_property.6 APPEND PROPERTY ENVIRONMENT WEFT_DRAWS=40)

add_executable(weft_on_double ${PROJECT_SOURCE_DIR}/apps/weft.cpp)
target_link_libraries(weft_on_double PRIVATE weft_double weft_cli)
weft_test(gpu_run SOURCES run_test.cpp LINKS weft_test_workspace GTest::gtest_main)
target_compile_definitions(test_gpu_run PRIVATE WEFT_DOUBLE_PROGRAM="$<TARGET_FILE:weft_on_double>")
add_dependencies(test_gpu_run weft_on_double)
