weft_test(partition LINKS weft_passes weft_autodiff GTest::gtest_main)
