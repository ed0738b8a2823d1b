#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "weft/ir/attrs.hpp"

namespace weft::nn {

// The numbers that a field takes.
struct Bounds {
  double lo = std::numeric_limits<double>::lowest();
  double hi = std::numeric_limits<double>::max();
  bool open_lo = false;
  bool open_hi = false;
};

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr Bounds kFinite{};
constexpr Bounds kFiniteOrNot{.lo = -kInfinity, .hi = kInfinity};
constexpr Bounds kNonNegative{.lo = 0};
constexpr Bounds kPositive{.lo = 0, .open_lo = true};
constexpr Bounds kFraction{.lo = 0, .hi = 1};
// Small enough for the product of two to fit an Index.
constexpr Bounds kCount{.lo = 1, .hi = std::numeric_limits<int>::max()};
constexpr Bounds kCountOrZero{.lo = 0, .hi = kCount.hi};

// One key of a layer or of a section of the deck. Tables of these drive all validation.
struct Field {
  enum class Kind : std::uint8_t {
    flag,
    integer,
    number,
    text,      // one of `choices`, if there are any
    integers,  // one, or a list of at least one
    shape,     // a list of integers, in which `batch` may appear
    nested,    // the owner of the table reads it
  };

  std::string key;
  Kind kind = Kind::nested;
  Bounds bounds{};
  std::vector<std::string> choices{};
  std::optional<Attrs::Item> fallback{};
  bool needed = false;

  Field required() && {
    needed = true;
    return std::move(*this);
  }
  Field or_else(Attrs::Item value) && {
    fallback = std::move(value);
    return std::move(*this);
  }
};

using Fields = std::vector<Field>;

namespace field {

Field flag(const char* key, bool fallback);
Field integer(const char* key, Bounds bounds = kFinite);
Field number(const char* key, Bounds bounds = kFinite);
Field text(const char* key);
// The first choice is the default.
Field choice(const char* key, const std::vector<std::string>& choices);
Field integers(const char* key, Bounds bounds = kFinite);
Field shape(const char* key, Bounds bounds);
Field nested(const char* key);

}  // namespace field

Fields operator+(Fields first, const Fields& second);

}  // namespace weft::nn
