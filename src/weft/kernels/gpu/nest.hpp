#pragma once

#include <cstdint>
#include <vector>

#include "weft/base/error.hpp"
#include "weft/kernels/inline.hpp"
#include "weft/kernels/loops.hpp"

// How a thread finds its elements from its number.

namespace weft::kernels::gpu {

// A GPU has no instruction that divides. Below 2^31 a multiplication stands in for one (Granlund
// and Montgomery, 1994).
class Divisor {
 public:
  Divisor() = default;
  explicit Divisor(Index value) : value_(value) {
    require(value > 0, "a divisor is positive");
    if (value >= kLimit) return;
    while ((Index{1} << shift_) < value) ++shift_;
    const Index excess = (Index{1} << shift_) - value;
    multiplier_ = static_cast<std::uint32_t>((excess << 32U) / value + 1);
  }

  WEFT_INLINE Index value() const { return value_; }

  // Divides `n`, which is not negative, and returns the remainder.
  WEFT_INLINE Index peel(Index& n) const {
    const Index whole = n;
    if ((whole | value_) < kLimit) {
      const auto small = static_cast<std::uint32_t>(whole);
      const auto high = static_cast<std::uint32_t>((std::uint64_t{small} * multiplier_) >> 32U);
      n = (high + small) >> shift_;
    } else {
      n = whole / value_;
    }
    return whole - n * value_;
  }

 private:
  static constexpr Index kLimit = Index{1} << 31U;

  Index value_ = 1;
  std::uint32_t multiplier_ = 1;
  std::uint32_t shift_ = 0;
};

// Numbers the points of a nest of loops over kArrays arrays, with the last loop fastest.
template <int kArrays>
class Nest {
 public:
  struct Offsets {
    Index in[kArrays];
  };

  explicit Nest(const std::vector<Loop>& loops) {
    for (auto loop = loops.rbegin(); loop != loops.rend(); ++loop) {
      if (loop->extent == 1) continue;
      require(depth_ < kMaxDims, "a kernel's tensors have at most kMaxDims dims");
      extents_[depth_] = Divisor(loop->extent);
      for (int a = 0; a < kArrays; ++a) strides_[depth_][a] = loop->strides.at(a);
      count_ *= loop->extent;
      ++depth_;
    }
  }

  Index count() const { return count_; }

  WEFT_INLINE Offsets operator[](Index point) const {
    Offsets offsets{};
    for (int d = 0; d < depth_; ++d) {
      const Index at = d + 1 == depth_ ? point : extents_[d].peel(point);
      for (int a = 0; a < kArrays; ++a) offsets.in[a] += at * strides_[d][a];
    }
    return offsets;
  }

 private:
  Divisor extents_[kMaxDims];
  Index strides_[kMaxDims][kArrays] = {};
  int depth_ = 0;
  Index count_ = 1;
};

}  // namespace weft::kernels::gpu
