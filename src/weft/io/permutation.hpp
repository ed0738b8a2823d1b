#pragma once

#include <bit>
#include <cstdint>

#include "weft/base/philox.hpp"
#include "weft/base/shape.hpp"

namespace weft::io {

// Element `position` of a pseudo-random permutation of 0, ..., count - 1, one for each key and
// epoch. A Feistel network permutes the numbers below a power of four, and is applied again until
// the result is below `count`. Resumed runs rely on this never changing.
constexpr Index permute(Index position, Index count, std::uint64_t key, Index epoch) {
  // Networks on very few bits favour some permutations.
  const auto bits = static_cast<unsigned>(std::bit_width(static_cast<std::uint64_t>(count - 1)));
  const unsigned half = std::max(3U, (bits + 1) / 2);
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto value = static_cast<std::uint64_t>(position);
  do {
    for (std::uint64_t round = 0; round < 6; ++round) {
      const std::uint64_t low = value & mask;
      const std::uint64_t noise = philox(key, (round << 32U) | low, epoch).a & mask;
      value = (low << half) | ((value >> half) ^ noise);
    }
  } while (value >= static_cast<std::uint64_t>(count));
  return static_cast<Index>(value);
}

}  // namespace weft::io
