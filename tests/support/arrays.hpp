#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/base/shape.hpp"

namespace weft {
struct Shard;
}

namespace weft::test {

// A global tensor on the host, row-major.
struct Array {
  Shape shape;
  std::vector<double> values;

  bool operator==(const Array&) const = default;
};

using Arrays = std::map<std::string, Array>;

// An element may differ by `absolute` plus `relative` times the largest magnitude expected in its
// array. NaN equals nothing.
struct Tolerance {
  double relative = 1e-10;
  double absolute = 1e-12;
};

constexpr Tolerance kExact{0, 0};

// Empty if they agree, and otherwise a line on the worst element.
std::string difference(const std::string& name, const Array& actual, const Array& expected,
                       Tolerance tolerance = {});
// A line for each expected array that is missing or differs. Further actual ones are ignored.
std::string difference(const Arrays& actual, const Arrays& expected, Tolerance tolerance = {});

// In (-1, 1), exact in f32, and a function of its arguments alone.
double noise(const std::string& name, Index step, Index index);

// The row-major places in an array of `shape` of the elements of a box, in the box's order.
std::vector<Index> global_indices(const Box& box, const Shape& shape);
std::vector<double> read_shard(const Shard& shard);
void write_shard(const Shard& shard, const std::vector<double>& values);

// What one rank holds of a tensor.
struct Piece {
  int rank = 0;
  Box box;
  int replica = 0;
  int replicas = 1;
  std::vector<double> values;
};

// Throws Error unless pieces with one box are numbered replicas with the same bits, and the
// different boxes cover each element once.
Array assemble(const std::string& name, const Shape& shape, const std::vector<Piece>& pieces);

}  // namespace weft::test
