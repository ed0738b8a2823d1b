weft_test(property RANKS 6 LINKS weft_test_trial)
