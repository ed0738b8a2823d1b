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
// Adding this rounds to an integer, and leaves it in the low bits.
constexpr float kRounder = 0x1.8p23F;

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

// For |x| < 126.
WEFT_INLINE float bounded_exp2(float x) {
  const float shifted = x + kRounder;
  const float power = polynomial(x - (shifted - kRounder), 1.0F, 0.693147004F, 0.240222424F,
                                 0.0555073358F, 0.00967151672F, 0.0013264739F);
  return scaled(power, std::bit_cast<std::uint32_t>(shifted) << 23U);
}

// Further from 0, GELU and its slope are within 4e-8 of ReLU and its slope.
constexpr float kGeluReach = 6.0F;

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

// x times the standard normal distribution function. Below -2, where it fades, its error is under
// 5e-8 and no longer a few ulp.
WEFT_INLINE float fast_gelu(float x) {
  const float size = std::abs(x);
  const float near = detail::bounded_exp2(detail::polynomial(
      size, -1.0F, -1.15110588F, -0.459203929F, -0.0524990894F, 0.00704403734F, -9.32766343e-05F,
      -0.000224671414F, 5.61643028e-05F, -6.41990118e-06F, 2.98180026e-07F));
  const float tail = size < detail::kGeluReach ? near : 0.0F;
  return x * (x < 0.0F ? tail : 1.0F - tail);
}

// Its error is under 2e-7. The slopes at x and -x add up to 1.
WEFT_INLINE float fast_gelu_slope(float x) {
  const float size = std::abs(x);
  const float near =
      detail::bounded_exp2(x * x * -0.72134752F) *
      detail::polynomial(size, 0.5F, -0.79788053F, 0.249929488F, -0.13255465F, 0.0612247214F,
                         -0.0243832674F, 0.00798101816F, -0.00198980817F, 0.000342987943F,
                         -3.55774719e-05F, 1.64856158e-06F);
  const float tail = size < detail::kGeluReach ? near : size * 0.0F;
  return x < 0.0F ? tail : 1.0F - tail;
}

WEFT_INLINE double normal_cdf(double x) { return 0.5 * std::erfc(x * -0.7071067811865476); }
WEFT_INLINE double fast_gelu(double x) { return x * normal_cdf(x); }

WEFT_INLINE double fast_gelu_slope(double x) {
  return normal_cdf(x) + x * 0.3989422804014327 * std::exp(-0.5 * x * x);
}

// A whole number that a tensor of floats holds, kept within [0, most].
template <class T>
WEFT_INLINE std::int64_t count_within(T number, std::int64_t most) {
  if (!(number > 0)) return 0;
  return number < static_cast<T>(most) ? static_cast<std::int64_t>(number) : most;
}

// NaN if either is.
template <class T>
WEFT_INLINE T maximum(T a, T b) {
  const T larger = a > b ? a : b;
  return std::isnan(a) ? a : larger;
}

}  // namespace weft::kernels
