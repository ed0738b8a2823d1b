#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>

#include "weft/kernels/inline.hpp"

// Functions for inner loops. The f32 ones are minimax polynomials without branches, so that loops
// over them vectorise. They are good to a few ulp, and treat infinities and NaN as <cmath> does.
// The f64 ones, which serve gradient checks, are those of <cmath>.

namespace weft::kernels {
namespace detail {

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNaN = std::numeric_limits<float>::quiet_NaN();
// ln 2 in two parts. The product of the first and any exponent is exact.
constexpr float kLn2High = 0.693359375F;
constexpr float kLn2Low = -2.12194440e-4F;

// c0 + c1 x + c2 x^2 + ...
template <class... Rest>
WEFT_INLINE float polynomial(float x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return c0;
  } else {
    return c0 + x * polynomial(x, rest...);
  }
}

// exp(x) = 2^n (1 + fraction), with n in the place of an f32's exponent.
struct ExpParts {
  std::uint32_t exponent;
  float fraction;
};

WEFT_INLINE ExpParts exp_parts(float x) {
  // Adding this rounds to an integer, and leaves it in the low bits.
  constexpr float kRounder = 0x1.8p23F;
  const float shifted = x * 1.44269504F + kRounder;
  const float n = shifted - kRounder;
  const float r = (x - n * kLn2High) - n * kLn2Low;
  const float tail =
      polynomial(r, 0.49999997F, 0.166665435F, 0.0416672006F, 0.00836655311F, 0.00138825469F);
  return {std::bit_cast<std::uint32_t>(shifted) << 23U, r + r * r * tail};
}

WEFT_INLINE float scaled(float x, std::uint32_t exponent) {
  return std::bit_cast<float>(std::bit_cast<std::uint32_t>(x) + exponent);
}

// For |x| < 87.
WEFT_INLINE float bounded_expm1(float x) {
  const ExpParts parts = exp_parts(x);
  const float power = scaled(1.0F, parts.exponent);
  return power * parts.fraction + (power - 1.0F);
}

// erfc(z) exp(z^2) for z >= 0. It is fitted up to where erfc underflows.
WEFT_INLINE float scaled_erfc(float z) {
  const float t = 1.0F / (1.0F + 0.4F * z);
  return t * polynomial(t, 0.225624487F, 0.226605743F, 0.200749829F, 0.197759941F, 0.069676809F,
                        0.102330923F, 0.071606487F, -0.134405434F, 0.0400512703F);
}

}  // namespace detail

// Gives 0 in place of a subnormal number, which would slow down whatever reads it.
WEFT_INLINE float fast_exp(float x) {
  const detail::ExpParts parts = detail::exp_parts(x);
  const float value = detail::scaled(1.0F + parts.fraction, parts.exponent);
  const float bounded = x < -87.3365F ? 0.0F : value;
  return x <= 88.72283F ? bounded : x + detail::kInfinity;
}

WEFT_INLINE float fast_expm1(float x) {
  return std::abs(x) < 2.0F ? detail::bounded_expm1(x) : fast_exp(x) - 1.0F;
}

WEFT_INLINE float fast_log(float x) {
  // x = 2^n m, with m between the roots of 1/2 and of 2.
  constexpr std::uint32_t kRootOfHalf = 0x3f3504f3U;
  const bool subnormal = x < 0x1p-126F;
  const auto bits = std::bit_cast<std::uint32_t>(subnormal ? x * 0x1p23F : x) - kRootOfHalf;
  const float n =
      static_cast<float>(static_cast<std::int32_t>(bits) >> 23U) - (subnormal ? 23.0F : 0.0F);
  const float f = std::bit_cast<float>((bits & 0x7fffffU) + kRootOfHalf) - 1.0F;
  // log m = 2 atanh s, and 2 s = f - s f.
  const float s = f / (2.0F + f);
  const float tail = s * s * detail::polynomial(s * s, 0.666667759F, 0.399774641F, 0.298740357F);
  const float value = n * detail::kLn2High + (f - (s * (f - tail) - n * detail::kLn2Low));
  const float not_positive = x == 0.0F ? -detail::kInfinity : detail::kNaN;
  const float positive = x < detail::kInfinity ? value : x;
  return x > 0.0F ? positive : not_positive;
}

WEFT_INLINE float fast_log1p(float x) {
  const float sum = 1.0F + x;
  const float lost = (x - (sum - 1.0F)) / sum;
  return fast_log(sum) + (std::abs(lost) < 1.0F ? lost : 0.0F);
}

WEFT_INLINE float fast_tanh(float x) {
  const float size = std::abs(x);
  const float m = detail::bounded_expm1(2.0F * size);
  return std::copysign(size > 10.0F ? 1.0F : m / (m + 2.0F), x);
}

WEFT_INLINE double fast_exp(double x) { return std::exp(x); }
WEFT_INLINE double fast_expm1(double x) { return std::expm1(x); }
WEFT_INLINE double fast_log(double x) { return std::log(x); }
WEFT_INLINE double fast_log1p(double x) { return std::log1p(x); }
WEFT_INLINE double fast_tanh(double x) { return std::tanh(x); }

template <class T>
WEFT_INLINE T fast_sigmoid(T x) {
  return T{1} / (T{1} + fast_exp(-x));
}

// The standard normal density, and its integral (1 + erf(x / sqrt 2)) / 2. Far out in the tails
// the rounding of x^2 costs them about x^2 / 2 ulp.
template <class T>
WEFT_INLINE T normal_density(T x) {
  return static_cast<T>(0.3989422804014327) * fast_exp(T{-0.5} * x * x);
}

WEFT_INLINE float normal_cdf(float x) {
  const float tail =
      0.5F * detail::scaled_erfc(std::abs(x) * 0.707106781F) * fast_exp(-0.5F * x * x);
  return x < 0.0F ? tail : 1.0F - tail;
}

WEFT_INLINE double normal_cdf(double x) { return 0.5 * std::erfc(x * -0.7071067811865476); }

// NaN if either is.
template <class T>
WEFT_INLINE T maximum(T a, T b) {
  const T larger = a > b ? a : b;
  return std::isnan(a) ? a : larger;
}

}  // namespace weft::kernels
