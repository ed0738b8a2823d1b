#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

namespace weft {

using Index = std::int64_t;
using Shape = std::vector<Index>;

// The most dims that a tensor may have.
constexpr int kMaxDims = 8;

// A container's size as an int, for counts of dims, ranks, nodes and the like.
template <class Container>
int length(const Container& container) {
  return static_cast<int>(container.size());
}

template <class Container, class T>
bool contains(const Container& container, const T& item) {
  return std::find(container.begin(), container.end(), item) != container.end();
}

constexpr Index ceil_div(Index n, Index d) { return n >= 0 ? (n + d - 1) / d : -(-n / d); }
constexpr Index floor_div(Index n, Index d) { return -ceil_div(-n, d); }

Index volume(const Shape& shape);
// In elements, for a dense tensor. Channels-last makes dim 1 the fastest.
Shape dense_strides(const Shape& shape, bool channels_last = false);
std::string to_string(const Shape& shape);  // "[4, 8]"

// The indices lo, ..., hi - 1.
struct Range {
  Index lo = 0;
  Index hi = 0;

  Index size() const { return hi - lo; }
  bool operator==(const Range&) const = default;
};

// Part `part` of `whole` cut into `parts`; the first size mod parts are one longer.
Range even_part(Range whole, Index parts, Index part);

// A block of a global array: one range per dim.
struct Box {
  std::vector<Range> ranges;

  static Box whole(const Shape& shape);
  Shape shape() const;
  Shape offset() const;
  Index volume() const;
  bool empty() const { return volume() == 0; }
  bool covers(const Box& other) const;
  bool operator==(const Box&) const = default;
};

Box intersect(const Box& a, const Box& b);
std::string to_string(const Box& box);  // "[0:2, 0:8]"

}  // namespace weft
