#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "ops/reference.hpp"

namespace weft::sweep {

struct Operand {
  Shape shape;
  double low = -2;
  double high = 2;
  bool channels_last = false;
  std::optional<DType> dtype;  // if it is not the precision under test
};

inline Operand integers(const Shape& shape, double low, double high, DType dtype = DType::i32) {
  return {shape, low, high, false, dtype};
}

using Vals = std::vector<Val>;

// What a case builds with.
struct Site {
  Builder& builder;
  DType precision;
  Vals in;
};

enum class Slope : std::uint8_t {
  measured,  // the gradient agrees with finite differences
  zero,      // no gradient flows
  refused,   // differentiating is an error
  rounded,   // too coarse for finite differences; the gradient is that of the identity
};

// One row of the sweep.
struct Case {
  std::string name;
  std::vector<Operand> operands;
  std::function<Val(const Site&)> build;
  Shape shape;          // of the result
  Reference reference;  // absent where tests/cpu checks the values
  Slope slope = Slope::measured;
};

void add_sequences(std::vector<Case>& cases);
void add_compression(std::vector<Case>& cases);

const std::vector<Case>& all_cases();

}  // namespace weft::sweep
