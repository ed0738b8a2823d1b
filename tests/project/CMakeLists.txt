weft_test(project SOURCES project_test.cpp LINKS weft_test_command GTest::gtest_main)
weft_test(installed_library SOURCES library_test.cpp LINKS weft_test_command GTest::gtest_main)
foreach(test IN ITEMS test_project test_installed_library)
  target_compile_definitions(${test} PRIVATE
    WEFT_CMAKE="${CMAKE_COMMAND}" WEFT_BINARY_DIR="${PROJECT_BINARY_DIR}"
    WEFT_GENERATOR="${CMAKE_GENERATOR}" WEFT_COMPILER="${CMAKE_CXX_COMPILER}")
  add_dependencies(${test} weft-corpus weft-darcy weft_archive)
endforeach()
if(WEFT_CUDA)
  # The examples would need a GPU.
  set_tests_properties(installed_library PROPERTIES DISABLED ON)
endif()

option(WEFT_TEST_SLURM "Test the CPU job script under a Slurm of its own, as root" OFF)
if(WEFT_TEST_SLURM)
  add_test(NAME slurm COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/slurm_requeue.sh $<TARGET_FILE:weft>)
  set_tests_properties(slurm PROPERTIES TIMEOUT 900)
endif()
