# In-process training runs for the tests under the MPI launcher. It brings their `main`.
add_library(weft_test_trial STATIC ../support/arrays.cpp ../support/trial.cpp)
target_include_directories(weft_test_trial PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(weft_test_trial PUBLIC weft_runtime weft_mpi_main)
