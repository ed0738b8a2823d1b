add_library(weft_test_command STATIC ../support/command.cpp)
list(JOIN WEFT_TEST_ENVIRONMENT " " environment)
target_compile_definitions(weft_test_command
  PUBLIC WEFT_PROGRAM="$<TARGET_FILE:weft>"
  PRIVATE WEFT_MPIEXEC="${MPIEXEC_EXECUTABLE}" WEFT_RANKS_FLAG="${MPIEXEC_NUMPROC_FLAG}"
    WEFT_TEST_ENVIRONMENT="${environment}")
target_compile_options(weft_test_command PRIVATE -O0)
target_include_directories(weft_test_command PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(weft_test_command PRIVATE nlohmann_json::nlohmann_json)
add_dependencies(weft_test_command weft)

add_library(weft_test_faults MODULE faults.cpp)
target_link_libraries(weft_test_faults PRIVATE ${CMAKE_DL_LIBS})

add_library(weft_test_workspace STATIC workspace.cpp)
target_compile_definitions(weft_test_workspace PRIVATE
  WEFT_FAULTS_LIBRARY="$<TARGET_FILE:weft_test_faults>")
target_compile_options(weft_test_workspace PRIVATE -O0)
target_link_libraries(weft_test_workspace PUBLIC weft_test_command)
add_dependencies(weft_test_workspace weft_test_faults)

weft_test(cli SOURCES commands_test.cpp input_test.cpp profile_test.cpp resume_test.cpp
  stopping_test.cpp
  LINKS weft_test_workspace fmt::fmt nlohmann_json::nlohmann_json GTest::gtest_main)

# Takes minutes, so ctest leaves it out.
add_executable(kill_and_resume kill_and_resume.cpp)
target_compile_options(kill_and_resume PRIVATE -O0)
target_link_libraries(kill_and_resume PRIVATE weft_test_workspace)
