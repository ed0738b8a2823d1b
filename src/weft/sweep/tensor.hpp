#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "weft/ir/call.hpp"
#include "weft/ir/graph.hpp"

namespace weft::sweep {

// What every launch in the sweep is given.
constexpr std::uint64_t kSeed = 11;
constexpr std::uint64_t kStep = 5;

// A shard on the host. Its values are in logical row-major order, whatever its memory order.
struct Tensor {
  TensorSpec spec;
  std::vector<double> values;

  // The last entries of `at` count, and broadcast as in NumPy.
  double operator()(const Shape& at) const { return values[place(at)]; }
  Index place(const Shape& at) const;
  Index extent(int dim) const { return spec.shape[dim]; }
};
using Tensors = std::vector<Tensor>;

TensorSpec spec_of(const Type& type);
Tensor filled(const TensorSpec& spec, double value);
// Uniform between `low` and `high`, and exact in the dtype.
Tensor random_tensor(const TensorSpec& spec, std::uint64_t seed, double low = -2, double high = 2);
double rounded(double value, DType dtype);

// In row-major order.
void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit);

TensorSpec part_of(const TensorSpec& whole, const Box& box);
Tensor part_of(const Tensor& whole, const Box& box);

// Describes the first element that is off by more than `tolerance` times the larger of 1 and the
// expected size. Empty if there is none.
std::string difference(const Tensor& actual, const Tensor& expected, double tolerance);

}  // namespace weft::sweep
