weft_test(deck SOURCES reader.cpp sections.cpp layers.cpp sequences.cpp
  LINKS weft_deck GTest::gtest_main)

# Values at the edges of each layer's domain, against results worked out by formula.
weft_test(layer_values RANKS 1 SOURCES values.cpp LINKS weft_test_trial)
