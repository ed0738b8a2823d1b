#pragma once

// What the library's tests share. They are written for 4 ranks.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>

#include "weft/api/model.hpp"

namespace weft::api::test {

int rank();

// A whole array, of which every rank has a copy.
template <class T>
struct Whole {
  Shape shape;
  std::vector<T> values;

  Input all() const { return input(values.data(), shape); }
  Output into() { return output(values.data(), shape); }

  // The indices from `lo` up to `hi` of one dim.
  Input part(int dim, Index lo, Index hi) const {
    Input box = all();
    box.offset.assign(shape.size(), 0);
    box.strides.assign(shape.size(), 1);
    for (std::size_t d = shape.size() - 1; d > 0; --d)
      box.strides[d - 1] = box.strides[d] * shape[d];
    box.data = values.data() + lo * box.strides[dim];
    box.offset[dim] = lo;
    box.shape[dim] = hi - lo;
    return box;
  }

  // This rank's of some uneven parts, one of which is empty.
  Input share(int dim) const {
    const Index extent = shape[dim];
    const Shape cuts{0, 1, 1, extent * 2 / 3 + 1, extent};
    return part(dim, cuts[3 - rank()], cuts[4 - rank()]);
  }
};

// They lie between -1 and 1, and are exact in f32.
Whole<double> numbers(const Shape& shape, int seed);
Whole<Index> integers(const Shape& shape, Index limit);

void expect_near(const Whole<double>& actual, const Whole<double>& expected,
                 double tolerance = 1e-12);
void expect_near(const Metrics& actual, const Metrics& expected, double tolerance = 1e-12);

// The message of an InputError that all ranks throw.
std::string refusal(const std::function<void()>& call);

}  // namespace weft::api::test
