# weft_library(folder [USES folders...] [LINKS libraries...])
# One static library of every source under a folder. LINKS stay private to it.
function(weft_library folder)
  cmake_parse_arguments(ARG "" "" "USES;LINKS" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp ${folder}/*.hpp)
  add_library(weft_${folder} STATIC ${sources})
  set_target_properties(weft_${folder} PROPERTIES LINKER_LANGUAGE CXX)
  target_include_directories(weft_${folder} PUBLIC ${PROJECT_SOURCE_DIR}/src)
  list(TRANSFORM ARG_USES PREPEND weft_)
  target_link_libraries(weft_${folder} PUBLIC fmt::fmt ${ARG_USES} PRIVATE ${ARG_LINKS})
endfunction()

set(WEFT_TEST_THREADS 1 CACHE STRING "OpenMP threads of each rank in the tests")

# Lets tests start more ranks than there are cores, and as root in a container.
set(WEFT_TEST_ENVIRONMENT
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
  OMPI_MCA_mpi_yield_when_idle=1 OMPI_MCA_hwloc_base_binding_policy=none
  PRTE_MCA_hwloc_default_binding_policy=none
  WEFT_CLUSTER=${PROJECT_SOURCE_DIR}/tests/planner/cluster.yaml
  OMP_NUM_THREADS=${WEFT_TEST_THREADS} OMP_WAIT_POLICY=passive)
set(WEFT_TEST_SECONDS 900)
if(WEFT_SANITIZE)
  # Open MPI leaks from plug-ins that it has unloaded, which no suppression can name. Some tests
  # preload a library of their own, and some ask for too much memory on purpose.
  list(APPEND WEFT_TEST_ENVIRONMENT
    ASAN_OPTIONS=detect_leaks=0:verify_asan_link_order=0:allocator_may_return_null=1
    UBSAN_OPTIONS=halt_on_error=1:print_stacktrace=1)
  set(WEFT_TEST_SECONDS 3600)
endif()

# weft_test(name LINKS libraries... [RANKS counts...] [SOURCES files...])
# Builds test_<name> from SOURCES (default: every source in the folder). It is one ctest test, or
# with RANKS one per count under the MPI launcher. LINKS must bring a `main`.
function(weft_test name)
  cmake_parse_arguments(ARG "" "" "LINKS;RANKS;SOURCES" ${ARGN})
  if(NOT ARG_SOURCES)
    file(GLOB ARG_SOURCES CONFIGURE_DEPENDS *.cpp)
  endif()
  add_executable(test_${name} ${ARG_SOURCES})
  target_compile_options(test_${name} PRIVATE -O0)
  target_include_directories(test_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_compile_definitions(test_${name} PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
  target_link_libraries(test_${name} PRIVATE ${ARG_LINKS} GTest::gmock GTest::gtest)
  if(NOT ARG_RANKS)
    add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
    set(tests ${name})
  endif()
  foreach(ranks IN LISTS ARG_RANKS)
    add_test(NAME ${name}.${ranks} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} ${ranks}
      $<TARGET_FILE:test_${name}> --gtest_brief=1)
    list(APPEND tests ${name}.${ranks})
  endforeach()
  set_tests_properties(${tests} PROPERTIES
    ENVIRONMENT "${WEFT_TEST_ENVIRONMENT}" TIMEOUT ${WEFT_TEST_SECONDS})
endfunction()

# weft_test_objects(name sources...)
# Tests that are compiled once, as weft_tests_<name>, and linked with more than one back end.
function(weft_test_objects name)
  add_library(weft_tests_${name} OBJECT ${ARGN})
  target_compile_options(weft_tests_${name} PRIVATE -O0)
  target_include_directories(weft_tests_${name} PRIVATE ${PROJECT_SOURCE_DIR}/tests)
  target_link_libraries(weft_tests_${name} PRIVATE weft_ops GTest::gmock GTest::gtest)
endfunction()
