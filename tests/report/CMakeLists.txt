weft_test(report LINKS weft_deck weft_test_workspace nlohmann_json::nlohmann_json GTest::gtest_main)
