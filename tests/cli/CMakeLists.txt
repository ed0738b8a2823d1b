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
