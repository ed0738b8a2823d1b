#pragma once

#include <cstdint>

#include "weft/base/philox.hpp"
#include "weft/base/shape.hpp"
#include "weft/kernels/inline.hpp"

namespace weft::kernels {

// The elements that one dropout keeps in one step, by their global index. Element i is decided by
// word i % 4 of Philox block i / 4.
class DropoutMask {
 public:
  // `name_hash` is the stable_hash of the op's name.
  DropoutMask(double p, std::uint64_t name_hash, std::uint64_t seed, std::uint64_t step)
      : key_(random_key(seed, name_hash)),
        step_(step),
        threshold_(p < 1 ? static_cast<std::uint32_t>(p * 0x1p32) : 0),
        scale_(p < 1 ? 1 / (1 - p) : 0) {}

  // For the `count` elements from `first` on: 1 / (1 - p) if the element is kept, and else 0.
  template <class T>
  WEFT_INLINE void factors(Index first, Index count, T* out) const {
    const auto scale = static_cast<T>(scale_);
    const std::uint32_t threshold = threshold_;
    std::uint32_t words[kWords];
    while (count > 0) {
      const Index skipped = first % 4;
      const Index taken = count < kWords - skipped ? count : kWords - skipped;
      draw(first / 4, skipped + taken, words);
#pragma omp simd
      for (Index i = 0; i < taken; ++i) out[i] = words[skipped + i] >= threshold ? scale : T{0};
      first += taken;
      out += taken;
      count -= taken;
    }
  }

  // For a GPU's threads, which draw one block each.
  WEFT_INLINE void set_step(std::uint64_t step) { step_ = step; }
  WEFT_INLINE PhiloxBlock block_of(Index element) const {
    return philox(key_, static_cast<std::uint64_t>(element) / 4, step_);
  }
  template <class T>
  WEFT_INLINE T factor(const PhiloxBlock& block, Index element) const {
    const std::uint32_t even = (element & 2) == 0 ? block.a : block.c;
    const std::uint32_t odd = (element & 2) == 0 ? block.b : block.d;
    return ((element & 1) == 0 ? even : odd) >= threshold_ ? static_cast<T>(scale_) : T{0};
  }

 private:
  // Blocks are drawn in groups that fill the widest vectors.
  static constexpr Index kGroup = 16;
  static constexpr Index kWords = 16 * kGroup;

  // Fills at least `count` words. This is philox() with its rounds as the outer loop, so that the
  // multiplications of different blocks overlap.
  WEFT_INLINE void draw(Index first_block, Index count, std::uint32_t* words) const {
    using Word = std::uint32_t;
    constexpr Word kFirstFactor = 0xD2511F53U;
    constexpr Word kSecondFactor = 0xCD9E8D57U;
    const auto high = [](std::uint64_t x) { return static_cast<Word>(x >> 32U); };
    const Index blocks = count <= 8 ? ceil_div(count, 4) : ceil_div(count, 4 * kGroup) * kGroup;

    Word a[kWords / 4], b[kWords / 4], c[kWords / 4], d[kWords / 4];
    for (Index i = 0; i < blocks; ++i) {
      a[i] = static_cast<Word>(first_block + i);
      b[i] = high(first_block + i);
      c[i] = static_cast<Word>(step_);
      d[i] = high(step_);
    }
    for (Word round = 0; round < 10; ++round) {
      const Word k0 = static_cast<Word>(key_) + round * 0x9E3779B9U;
      const Word k1 = high(key_) + round * 0xBB67AE85U;
#pragma omp simd
      for (Index i = 0; i < blocks; ++i) {
        const Word x = a[i];
        const Word y = c[i];
        a[i] = high(std::uint64_t{kSecondFactor} * y) ^ b[i] ^ k0;
        b[i] = kSecondFactor * y;
        c[i] = high(std::uint64_t{kFirstFactor} * x) ^ d[i] ^ k1;
        d[i] = kFirstFactor * x;
      }
    }
    for (Index i = 0; i < blocks; ++i) {
      words[4 * i] = a[i];
      words[4 * i + 1] = b[i];
      words[4 * i + 2] = c[i];
      words[4 * i + 3] = d[i];
    }
  }

  std::uint64_t key_;
  std::uint64_t step_;
  std::uint32_t threshold_;
  double scale_;
};

}  // namespace weft::kernels
