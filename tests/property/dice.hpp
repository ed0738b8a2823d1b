#pragma once

#include <cstdint>
#include <vector>

#include "weft/base/philox.hpp"
#include "weft/base/shape.hpp"

namespace weft::test {

// Choices that depend on the seed alone, whatever the standard library.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : seed_(seed) {}

  int between(int lo, int hi) {
    return lo + static_cast<int>(philox(seed_, rolls_++, 0).a % static_cast<unsigned>(hi - lo + 1));
  }
  int below(Index count) { return between(0, static_cast<int>(count) - 1); }
  bool percent(int chance) { return below(100) < chance; }

  template <class T>
  T pick(const std::vector<T>& items) {
    return items[below(length(items))];
  }

  template <class T>
  std::vector<T> shuffled(std::vector<T> items) {
    for (int i = length(items) - 1; i > 0; --i) std::swap(items[i], items[between(0, i)]);
    return items;
  }

 private:
  std::uint64_t seed_;
  std::uint64_t rolls_ = 0;
};

}  // namespace weft::test
