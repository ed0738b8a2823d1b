weft_test(inference
  LINKS weft_inference weft_test_files weft_test_workspace GTest::gtest_main)
