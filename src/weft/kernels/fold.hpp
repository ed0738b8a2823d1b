#pragma once

#include <limits>

#include "weft/base/shape.hpp"
#include "weft/kernels/inline.hpp"
#include "weft/kernels/math.hpp"

namespace weft::kernels {

struct Sum {
  static constexpr double kIdentity = 0;
  template <class T>
  WEFT_INLINE static T join(T a, T b) {
    return a + b;
  }
};

struct Max {
  static constexpr double kIdentity = -std::numeric_limits<double>::infinity();
  template <class T>
  WEFT_INLINE static T join(T a, T b) {
    return maximum(a, b);
  }
};

namespace detail {

// Joins the first 2 * kHalf lanes into lane 0, and with them the fewer than 2 * kHalf terms left.
template <class Op, int kHalf, class T, class Term>
WEFT_INLINE T fold_lanes(const T* lanes, Index next, Index end, const Term& term) {
  T halves[kHalf];
#pragma omp simd
  for (int l = 0; l < kHalf; ++l) halves[l] = Op::join(lanes[l], lanes[kHalf + l]);
  if (end - next >= kHalf) {
#pragma omp simd
    for (int l = 0; l < kHalf; ++l) halves[l] = Op::join(halves[l], term(next + l));
    next += kHalf;
  }
  if constexpr (kHalf == 1) {
    return halves[0];
  } else {
    return fold_lanes<Op, kHalf / 2>(halves, next, end, term);
  }
}

}  // namespace detail

// Joins term(begin), ..., term(end - 1) in an order that depends only on their number. The lanes
// let this vectorise without licence to reorder, and keep each chain of roundings short.
template <class Op, class T, class Term>
WEFT_INLINE T fold(Index begin, Index end, const Term& term) {
  constexpr int kLanes = 32;
  T lanes[kLanes];
#pragma omp simd
  for (int l = 0; l < kLanes; ++l) lanes[l] = static_cast<T>(Op::kIdentity);
  for (; begin + kLanes <= end; begin += kLanes) {
#pragma omp simd
    for (int l = 0; l < kLanes; ++l) lanes[l] = Op::join(lanes[l], term(begin + l));
  }
  return detail::fold_lanes<Op, kLanes / 2>(lanes, begin, end, term);
}

// The sum of any number of terms: in T within short runs, and in f64 across them.
template <class T, class Term>
WEFT_INLINE double long_sum(Index count, const Term& term) {
  constexpr Index kRun = 1024;
  double total = 0;
  for (Index begin = 0; begin < count; begin += kRun) {
    total += fold<Sum, T>(begin, count < begin + kRun ? count : begin + kRun, term);
  }
  return total;
}

}  // namespace weft::kernels
