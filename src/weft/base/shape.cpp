#include "weft/base/shape.hpp"

namespace weft {

Index volume(const Shape& shape) {
  Index product = 1;
  for (const Index extent : shape) product *= extent;
  return product;
}

Shape dense_strides(const Shape& shape, bool channels_last) {
  const bool moved = channels_last && shape.size() > 2;
  Shape strides(shape.size(), 1);
  Index stride = moved ? shape[1] : 1;
  for (int d = length(shape) - 1; d >= 0; --d) {
    if (moved && d == 1) continue;
    strides[d] = stride;
    stride *= shape[d];
  }
  return strides;
}

std::string to_string(const Shape& shape) {
  std::string text;
  for (const Index extent : shape) text += (text.empty() ? "" : ", ") + std::to_string(extent);
  return "[" + text + "]";
}

Range even_part(Range whole, Index parts, Index part) {
  const Index each = whole.size() / parts;
  const Index longer = whole.size() % parts;
  const Index lo = whole.lo + part * each + std::min(part, longer);
  return {lo, lo + each + (part < longer ? 1 : 0)};
}

Box Box::whole(const Shape& shape) {
  Box box;
  for (const Index extent : shape) box.ranges.push_back({0, extent});
  return box;
}

Shape Box::shape() const {
  Shape extents;
  for (const Range& range : ranges) extents.push_back(range.size());
  return extents;
}

Shape Box::offset() const {
  Shape corner;
  for (const Range& range : ranges) corner.push_back(range.lo);
  return corner;
}

Index Box::volume() const {
  Index product = 1;
  for (const Range& range : ranges) product *= range.size();
  return product;
}

bool Box::covers(const Box& other) const {
  return intersect(*this, other).volume() == other.volume();
}

Box intersect(const Box& a, const Box& b) {
  Box common = a;
  for (std::size_t d = 0; d < a.ranges.size(); ++d) {
    Range& range = common.ranges[d];
    range.lo = std::max(range.lo, b.ranges[d].lo);
    range.hi = std::max(range.lo, std::min(range.hi, b.ranges[d].hi));
  }
  return common;
}

std::string to_string(const Box& box) {
  std::string text;
  for (const Range& range : box.ranges) {
    text += (text.empty() ? "" : ", ") + std::to_string(range.lo) + ":" + std::to_string(range.hi);
  }
  return "[" + text + "]";
}

}  // namespace weft
