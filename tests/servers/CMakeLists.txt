weft_test(servers RANKS 5 SOURCES synchronous.cpp compression.cpp parts.cpp ../scenarios/plan.cpp
  LINKS weft_test_models weft_test_trial weft_train nlohmann_json::nlohmann_json)
weft_test(server_runs SOURCES runs.cpp
  LINKS weft_test_models weft_test_workspace GTest::gtest_main)
