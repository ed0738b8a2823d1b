#include "weft/base/dtype.hpp"

#include <array>
#include <type_traits>

namespace weft {
namespace {

constexpr std::array<std::string_view, 5> kNames{"f32", "f64", "bf16", "i32", "i64"};

// The type through which T converts to and from double.
template <class T>
using Arithmetic = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;

}  // namespace

std::string_view to_string(DType dtype) { return kNames.at(static_cast<std::size_t>(dtype)); }

std::optional<DType> parse_dtype(std::string_view name) {
  for (std::size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

double load_element(DType dtype, const void* array, std::int64_t index) {
  return with_type(dtype, [&]<class T>(T) {
    return static_cast<double>(static_cast<Arithmetic<T>>(static_cast<const T*>(array)[index]));
  });
}

void store_element(DType dtype, void* array, std::int64_t index, double value) {
  with_type(dtype, [&]<class T>(T) {
    static_cast<T*>(array)[index] = static_cast<T>(static_cast<Arithmetic<T>>(value));
  });
}

}  // namespace weft
