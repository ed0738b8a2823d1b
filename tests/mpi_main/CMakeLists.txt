# The `main` of the tests that run under the MPI launcher.
add_library(weft_mpi_main STATIC main.cpp)
target_compile_options(weft_mpi_main PRIVATE -O0)
target_link_libraries(weft_mpi_main PUBLIC MPI::MPI_CXX GTest::gmock GTest::gtest)
