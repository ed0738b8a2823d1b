#pragma once

#include <bit>
#include <cstdint>
#include <optional>
#include <string>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft::io {

static_assert(std::endian::native == std::endian::little);

// How a file stores one number.
struct Element {
  enum class Kind : std::uint8_t { signed_integer, unsigned_integer, ieee_float, brain_float };

  Kind kind = Kind::unsigned_integer;
  int bytes = 1;  // 1, 2, 4 or 8
  bool big_endian = false;

  bool is_float() const { return kind == Kind::ieee_float || kind == Kind::brain_float; }
  bool operator==(const Element&) const = default;
};

Element element_of(DType dtype);
std::optional<DType> dtype_of(Element element);

struct Affine {
  double scale = 1;
  double shift = 0;

  bool identity() const { return scale == 1 && shift == 0; }
};

struct Unrepresentable {
  Index index = 0;
  std::string value;
};

// Converts `count` numbers, up to the first that the dtype cannot hold: for an integer dtype any
// that would change, before or after the affine map, and for a float one that would overflow.
std::optional<Unrepresentable> convert(Element from, const void* in, Index count, Affine affine,
                                       DType to, void* out);

// Of values of a float dtype.
std::optional<Index> first_not_finite(DType dtype, const void* values, Index count);

}  // namespace weft::io
