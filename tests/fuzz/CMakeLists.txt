add_library(weft_fuzz_targets OBJECT arrays.cpp checkpoints.cpp decks.cpp fuzzer.cpp targets.cpp)
target_compile_options(weft_fuzz_targets PRIVATE -O0)
target_include_directories(weft_fuzz_targets PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(weft_fuzz_targets PUBLIC weft_deck weft_io HDF5::HDF5)

weft_test(fuzz_corpus SOURCES corpus_test.cpp
  LINKS weft_fuzz_targets weft_test_command GTest::gtest_main)

if(WEFT_FUZZ)
  add_executable(fuzzer)
  target_link_libraries(fuzzer PRIVATE weft_fuzz_targets)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
