#pragma once

#include <cmath>
#include <cstdint>
#include <numbers>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/base/philox.hpp"
#include "weft/ir/call.hpp"
#include "weft/kernels/inline.hpp"

namespace weft::kernels {

// The initial values of a "random" call. Element i is number i % 4 of those made from Philox block
// i / 4.
class RandomValues {
 public:
  explicit RandomValues(const Call& call)
      : name_hash_(stable_hash(call.attrs.text("name"))),
        scale_(call.attrs.number("value")),
        normal_(call.attrs.text("distribution") == "normal") {
    require(normal_ || call.attrs.text("distribution") == "uniform",
            "random values are uniform or normal");
  }

  void set_seed(std::uint64_t seed) { key_ = random_key(seed, name_hash_); }

  // Makes four values.
  WEFT_INLINE void draw(Index block, double* values) const {
    const PhiloxBlock words = philox(key_, static_cast<std::uint64_t>(block), kStream);
    make_pair(unit_interval(words.a), unit_interval(words.b), values);
    make_pair(unit_interval(words.c), unit_interval(words.d), values + 2);
  }

 private:
  // No step has this number, so initial values are unrelated to every dropout mask.
  static constexpr std::uint64_t kStream = ~std::uint64_t{0};

  WEFT_INLINE void make_pair(double u, double v, double* values) const {
    if (normal_) {  // Box and Muller
      const double radius = std::sqrt(-2 * std::log(u));
      values[0] = scale_ * (radius * std::cos(2 * std::numbers::pi * v));
      values[1] = scale_ * (radius * std::sin(2 * std::numbers::pi * v));
    } else {
      values[0] = scale_ * (2 * u - 1);
      values[1] = scale_ * (2 * v - 1);
    }
  }

  std::uint64_t name_hash_;
  double scale_;
  bool normal_;
  std::uint64_t key_ = 0;
};

}  // namespace weft::kernels
