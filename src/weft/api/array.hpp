#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

// weft::Error, weft::InputError, and weft::comm::Agreed, which marks those that all ranks throw.
#include "weft/base/error.hpp"
#include "weft/comm/agreed_error.hpp"

namespace weft::api {

using Index = std::int64_t;
using Shape = std::vector<Index>;

enum class DType : std::uint8_t { f32, f64, i32, i64 };

template <class T>
constexpr DType dtype_of() {
  using Plain = std::remove_const_t<T>;
  if constexpr (std::is_integral_v<Plain>) {
    static_assert(std::is_signed_v<Plain> && sizeof(T) >= 4,
                  "integers are signed, of 32 or 64 bits");
    return sizeof(T) == 4 ? DType::i32 : DType::i64;
  } else {
    static_assert(std::is_same_v<Plain, float> || std::is_same_v<Plain, double>);
    return sizeof(T) == 4 ? DType::f32 : DType::f64;
  }
}

// The settings of a layer or an op.
using Attribute = std::variant<bool, Index, double, std::string, Shape>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

// A box of a global array, in the application's memory.
template <class Memory>
struct Array {
  Memory* data = nullptr;
  DType dtype = DType::f32;
  Shape shape;    // of the box, which may be empty
  Shape offset;   // of its first element in the global array; zeros if left out
  Shape strides;  // in elements; dense and row-major if left out
  bool on_device = false;
};

using Input = Array<const void>;
using Output = Array<void>;

template <class T>
Input input(const T* data, Shape shape, Shape offset = {}) {
  return {data, dtype_of<T>(), std::move(shape), std::move(offset), {}, false};
}

template <class T>
Output output(T* data, Shape shape, Shape offset = {}) {
  return {data, dtype_of<T>(), std::move(shape), std::move(offset), {}, false};
}

}  // namespace weft::api
