add_library(weft_test_models STATIC models.cpp)
target_compile_options(weft_test_models PRIVATE -O0)
target_compile_definitions(weft_test_models PRIVATE WEFT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(weft_test_models PUBLIC fmt::fmt)

# Structure at full size, from plans alone.
weft_test(plans SOURCES examples.cpp plan.cpp plan_layouts.cpp plan_sequences.cpp
  plan_strategies.cpp
  LINKS weft_test_models weft_report nlohmann_json::nlohmann_json GTest::gtest_main)
add_dependencies(test_plans darcy_fields)

# Numbers at small sizes. Each test runs on as many of the 8 ranks as it needs.
weft_test(scenarios RANKS 8 SOURCES layouts.cpp options.cpp pipelines.cpp pytorch.cpp
  regions.cpp thin_gradients.cpp
  LINKS weft_test_models weft_test_trial nlohmann_json::nlohmann_json)
weft_test(allocations RANKS 4 SOURCES allocations.cpp LINKS weft_test_models weft_test_trial)

# Every example deck runs as it stands, from another folder and on a rank count that divides
# nothing. Only its length and, for the images, its test set are cut.
file(GLOB decks CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/inputs/*.yaml)
foreach(deck IN LISTS decks)
  cmake_path(GET deck STEM name)
  set(overrides train.steps=2 output.checkpoint_every=never)
  if(name MATCHES "fashion_mnist|resnet|branches")
    list(APPEND overrides "data.test.image.range=[0, 0.02]" "data.test.label.range=[0, 0.02]")
  endif()
  add_test(NAME example.${name} COMMAND ${MPIEXEC_EXECUTABLE} ${MPIEXEC_NUMPROC_FLAG} 3
    $<TARGET_FILE:weft> run ${deck} ${overrides})
  set_tests_properties(example.${name} PROPERTIES
    ENVIRONMENT "${WEFT_TEST_ENVIRONMENT}" TIMEOUT ${WEFT_TEST_SECONDS} FIXTURES_REQUIRED example_runs)
endforeach()
add_test(NAME example.clean COMMAND ${CMAKE_COMMAND} -E rm -rf ${CMAKE_CURRENT_BINARY_DIR}/runs)
set_tests_properties(example.clean PROPERTIES FIXTURES_SETUP example_runs)

add_test(NAME example.darcy_refusal COMMAND weft-darcy fields 10 0)
set_tests_properties(example.darcy_refusal PROPERTIES PASS_REGULAR_EXPRESSION "SIDE must be from 1")
