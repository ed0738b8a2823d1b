weft_test(project LINKS weft_test_command GTest::gtest_main)
target_compile_definitions(test_project PRIVATE
  WEFT_CMAKE="${CMAKE_COMMAND}" WEFT_BINARY_DIR="${PROJECT_BINARY_DIR}")
add_dependencies(test_project weft-corpus weft-darcy)

option(WEFT_TEST_SLURM "Test the CPU job script under a Slurm of its own, as root" OFF)
if(WEFT_TEST_SLURM)
  add_test(NAME slurm COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/slurm_requeue.sh $<TARGET_FILE:weft>)
  set_tests_properties(slurm PROPERTIES TIMEOUT 900)
endif()
