#include "weft/io/element.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

namespace weft::io {
namespace {

using Kind = Element::Kind;

constexpr Index kBlock = 1024;

struct Half {
  std::uint16_t bits;

  explicit operator float() const {
    // Moving the fields into an f32 leaves the exponent's bias to correct, subnormals included.
    const std::uint32_t magnitude = (bits & 0x7fffU) << 13U;
    const float value = (bits & 0x7c00U) == 0x7c00U ? std::bit_cast<float>(magnitude | 0x7f800000U)
                                                    : std::bit_cast<float>(magnitude) * 0x1p112F;
    return (bits & 0x8000U) != 0 ? -value : value;
  }
};

template <class T>
auto arithmetic(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    return static_cast<float>(value);
  }
}

template <class Stored, class Wide>
void widen_as(const std::byte* in, Index count, bool big_endian, Wide* out) {
  std::array<std::byte, sizeof(Stored)> bytes{};
  for (Index i = 0; i < count; ++i, in += sizeof(Stored)) {
    std::memcpy(bytes.data(), in, sizeof(Stored));
    if (big_endian) std::reverse(bytes.begin(), bytes.end());
    out[i] = static_cast<Wide>(arithmetic(std::bit_cast<Stored>(bytes)));
  }
}

template <class Wide>
auto widener(Element element) {
  const bool is_signed = element.kind == Kind::signed_integer;
  if (element.kind == Kind::brain_float) return widen_as<BFloat16, Wide>;
  if (element.kind == Kind::ieee_float) {
    if (element.bytes == 2) return widen_as<Half, Wide>;
    return element.bytes == 4 ? widen_as<float, Wide> : widen_as<double, Wide>;
  }
  switch (element.bytes) {
    case 1:
      return is_signed ? widen_as<std::int8_t, Wide> : widen_as<std::uint8_t, Wide>;
    case 2:
      return is_signed ? widen_as<std::int16_t, Wide> : widen_as<std::uint16_t, Wide>;
    case 4:
      return is_signed ? widen_as<std::int32_t, Wide> : widen_as<std::uint32_t, Wide>;
    default:
      return is_signed ? widen_as<std::int64_t, Wide> : widen_as<std::uint64_t, Wide>;
  }
}

template <class T>
bool holds_exactly(long double value) {
  return value >= std::numeric_limits<T>::min() && value <= std::numeric_limits<T>::max() &&
         static_cast<long double>(static_cast<T>(value)) == value;
}

std::string text_of(long double value) {
  const bool whole = value == std::floor(value) && std::abs(value) < 1e20L;
  return whole ? fmt::format("{:.0f}", value) : fmt::format("{}", static_cast<double>(value));
}

// Whether no result is infinite. With no exit from the loop, it vectorises.
template <class T>
bool narrow_all(const double* given, Index count, Affine affine, T* out) {
  const bool mapped = !affine.identity();
  int infinite = 0;
  for (Index i = 0; i < count; ++i) {
    const double value = mapped ? given[i] * affine.scale + affine.shift : given[i];
    out[i] = static_cast<T>(static_cast<decltype(arithmetic(T{}))>(value));
    infinite |= static_cast<int>(std::isinf(arithmetic(out[i])));
  }
  return infinite == 0;
}

template <class T>
std::optional<Unrepresentable> convert_to(Element from, const std::byte* in, Index count,
                                          Affine affine, T* out) {
  // A long double holds every 64-bit integer.
  using Wide = std::conditional_t<std::is_integral_v<T>, long double, double>;
  const auto widen = widener<Wide>(from);
  const bool mapped = !affine.identity();
  std::array<Wide, kBlock> block;
  for (Index first = 0; first < count; first += kBlock) {
    const Index size = std::min(kBlock, count - first);
    widen(in + first * from.bytes, size, from.big_endian, block.data());
    if constexpr (!std::is_integral_v<T>) {
      if (narrow_all(block.data(), size, affine, out + first)) continue;
    }
    for (Index i = 0; i < size; ++i) {
      const Wide given = block[i];
      const Wide value = mapped ? given * affine.scale + affine.shift : given;
      if constexpr (std::is_integral_v<T>) {
        if (!holds_exactly<T>(given)) return Unrepresentable{first + i, text_of(given)};
        if (!holds_exactly<T>(value)) return Unrepresentable{first + i, text_of(value)};
        out[first + i] = static_cast<T>(value);
      } else if (std::isinf(arithmetic(out[first + i])) && !std::isinf(given)) {
        return Unrepresentable{first + i, text_of(value)};
      }
    }
  }
  return std::nullopt;
}

}  // namespace

Element element_of(DType dtype) {
  const Kind floating = dtype == DType::bf16 ? Kind::brain_float : Kind::ieee_float;
  return {is_float(dtype) ? floating : Kind::signed_integer, static_cast<int>(size_of(dtype))};
}

std::optional<DType> dtype_of(Element element) {
  for (const DType dtype : {DType::f32, DType::f64, DType::bf16, DType::i32, DType::i64}) {
    if (element_of(dtype) == element) return dtype;
  }
  return std::nullopt;
}

std::optional<Unrepresentable> convert(Element from, const void* in, Index count, Affine affine,
                                       DType to, void* out) {
  if (from == element_of(to) && affine.identity()) {
    std::memcpy(out, in, count * size_of(to));
    return std::nullopt;
  }
  return with_type(to, [&]<class T>(T) {
    return convert_to(from, static_cast<const std::byte*>(in), count, affine, static_cast<T*>(out));
  });
}

std::optional<Index> first_not_finite(DType dtype, const void* values, Index count) {
  return with_type(dtype, [&]<class T>(T) -> std::optional<Index> {
    const T* typed = static_cast<const T*>(values);
    const auto is_bad = [](T value) { return !std::isfinite(arithmetic(value)); };
    // With no exit from the loop, it vectorises.
    int any = 0;
    for (Index i = 0; i < count; ++i) any |= static_cast<int>(is_bad(typed[i]));
    if (any == 0) return std::nullopt;
    return std::find_if(typed, typed + count, is_bad) - typed;
  });
}

}  // namespace weft::io
