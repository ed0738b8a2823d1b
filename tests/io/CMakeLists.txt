weft_test(io_data SOURCES data_test.cpp grouping_test.cpp limits_test.cpp pattern_test.cpp
  table_test.cpp
  LINKS weft_io weft_test_files HDF5::HDF5 ZLIB::ZLIB GTest::gtest_main)
weft_test(io_checkpoint SOURCES checkpoint_test.cpp RANKS 1 3 4
  LINKS weft_io weft_test_files HDF5::HDF5 weft_mpi_main)

add_library(weft_test_files STATIC files.cpp)
target_compile_options(weft_test_files PRIVATE -O0)
target_include_directories(weft_test_files PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(weft_test_files PUBLIC weft_io weft_test_command HDF5::HDF5)
