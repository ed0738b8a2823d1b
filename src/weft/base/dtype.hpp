#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace weft {

enum class DType : std::uint8_t { f32, f64, bf16, i32, i64 };

// How the parts of a partial value, or the elements of a reduction, make up the whole.
enum class Combiner : std::uint8_t { sum, max };

constexpr std::size_t size_of(DType dtype) {
  if (dtype == DType::bf16) return 2;
  return dtype == DType::f64 || dtype == DType::i64 ? 8 : 4;
}

constexpr bool is_float(DType dtype) { return dtype != DType::i32 && dtype != DType::i64; }

std::string_view to_string(DType dtype);
std::optional<DType> parse_dtype(std::string_view name);

// The upper half of an f32.
struct BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  // Rounds to the nearest, ties to even; NaN stays NaN.
  constexpr explicit BFloat16(float value) : bits(round(std::bit_cast<std::uint32_t>(value))) {}
  constexpr explicit operator float() const {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits) << 16U);
  }

 private:
  static constexpr std::uint16_t round(std::uint32_t word) {
    const bool nan = (word & 0x7fffffffU) > 0x7f800000U;
    const std::uint32_t rounded = nan ? word | 0x400000U : word + 0x7fffU + ((word >> 16U) & 1U);
    return static_cast<std::uint16_t>(rounded >> 16U);
  }
};

// Calls `body` with a value of the C++ type that stores `dtype`.
template <class Body>
decltype(auto) with_type(DType dtype, Body&& body) {
  if (dtype == DType::f32) return body(float{});
  if (dtype == DType::f64) return body(double{});
  if (dtype == DType::bf16) return body(BFloat16{});
  if (dtype == DType::i32) return body(std::int32_t{});
  return body(std::int64_t{});
}

// Element access for host arrays whose type is known only at run time. Not for inner loops.
double load_element(DType dtype, const void* array, std::int64_t index);
void store_element(DType dtype, void* array, std::int64_t index, double value);

}  // namespace weft
