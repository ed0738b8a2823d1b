weft_test(docs LINKS weft_test_files GTest::gtest_main)
