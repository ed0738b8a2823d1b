#include "weft/comm/combine.hpp"

#include <cmath>
#include <type_traits>

#include "weft/base/error.hpp"

namespace weft::comm {
namespace {

template <class T>
T add(T a, T b) {
  return a + b;
}

template <class T>
T larger(T a, T b) {
  const T ordered = a > b ? a : b;
  return std::isnan(a) ? a : ordered;
}

template <class T, T (*Combine)(T, T)>
void loop(void* out, const void* left, const void* right, Index count) {
  auto* c = static_cast<T*>(out);
  const auto* a = static_cast<const T*>(left);
  const auto* b = static_cast<const T*>(right);
#pragma omp simd
  for (Index i = 0; i < count; ++i) c[i] = Combine(a[i], b[i]);
}

}  // namespace

CombineLoop combine_loop(DType dtype, Combiner combiner) {
  return with_type(dtype, [&]<class T>(T) -> CombineLoop {
    if constexpr (std::is_arithmetic_v<T>) {
      return combiner == Combiner::sum ? loop<T, add<T>> : loop<T, larger<T>>;
    } else {
      throw Error("a bf16 value cannot be reduced across ranks; convert it to f32 first");
    }
  });
}

}  // namespace weft::comm
