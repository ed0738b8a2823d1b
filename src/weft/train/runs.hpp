#pragma once

#include "weft/base/shape.hpp"

namespace weft::train {

// Calls body(start, count) for each run of a box within a row-major array, in order.
template <class Body>
void for_each_run(const Shape& shape, const Box& box, const Body& body) {
  if (box.empty()) return;
  if (shape.empty()) return body(Index{0}, Index{1});
  const Shape strides = dense_strides(shape);
  int inner = length(shape) - 1;
  while (inner > 0 && box.ranges[inner].size() == shape[inner]) --inner;
  const Index count = box.ranges[inner].size() * strides[inner];
  for (Index run = 0, runs = box.volume() / count; run < runs; ++run) {
    Index start = box.ranges[inner].lo * strides[inner];
    Index rest = run;
    for (int d = inner - 1; d >= 0; --d) {
      start += (box.ranges[d].lo + rest % box.ranges[d].size()) * strides[d];
      rest /= box.ranges[d].size();
    }
    body(start, count);
  }
}

}  // namespace weft::train
