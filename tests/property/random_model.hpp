#pragma once

#include <string>
#include <vector>

#include "property/dice.hpp"

namespace weft::test {

struct Named {
  std::string name;
  int ndim = 0;
};

struct RandomModel {
  std::string deck;
  Index batch = 1;
  std::vector<Named> values;   // inputs, parameters and layers: whatever can be pinned
  std::vector<Named> layers;   // with the number of dims of their first operand
  bool mixes_samples = false;  // so micro-batches would be refused or change the result
};

// A small f64 deck of random layers with random sizes.
RandomModel random_model(Dice& dice);

// The same with sequences, control flow, sparse tables and derivatives.
RandomModel random_program(Dice& dice);

}  // namespace weft::test
