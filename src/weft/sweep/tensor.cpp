#include "weft/sweep/tensor.hpp"

#include <fmt/core.h>

#include <cmath>

#include "weft/base/philox.hpp"

namespace weft::sweep {

Index Tensor::place(const Shape& at) const {
  const Index* index = at.data() + at.size() - spec.shape.size();
  Index place = 0;
  for (const Index extent : spec.shape) {
    place = place * extent + (extent == 1 ? 0 : *index);
    ++index;
  }
  return place;
}

TensorSpec spec_of(const Type& type) {
  TensorSpec spec = TensorSpec::whole(type.shape, type.dtype);
  spec.channels_last = type.channels_last;
  return spec;
}

Tensor filled(const TensorSpec& spec, double value) {
  return {spec, std::vector<double>(volume(spec.shape), value)};
}

double rounded(double value, DType dtype) {
  std::int64_t element = 0;
  store_element(dtype, &element, 0, value);
  return load_element(dtype, &element, 0);
}

Tensor random_tensor(const TensorSpec& spec, std::uint64_t seed, double low, double high) {
  Tensor tensor = filled(spec, 0);
  std::uint64_t counter = 0;
  for (double& value : tensor.values) {
    value = low + (high - low) * unit_interval(philox(seed, counter++, 0).a);
    value = rounded(is_float(spec.dtype) ? value : std::floor(value), spec.dtype);
  }
  return tensor;
}

void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  Shape at(shape.size(), 0);
  for (Index left = volume(shape); left > 0; --left) {
    visit(at);
    for (int d = length(shape) - 1; d >= 0 && ++at[d] == shape[d]; --d) at[d] = 0;
  }
}

TensorSpec part_of(const TensorSpec& whole, const Box& box) {
  return {box.shape(), whole.dtype, whole.channels_last, box.offset(), whole.shape};
}

Tensor part_of(const Tensor& whole, const Box& box) {
  Tensor part{part_of(whole.spec, box), {}};
  for_each_index(part.spec.shape, [&](Shape at) {
    for (int d = 0; d < length(at); ++d) at[d] += part.spec.offset[d];
    part.values.push_back(whole(at));
  });
  return part;
}

std::string difference(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (actual.spec.shape != expected.spec.shape) {
    return fmt::format("the shape is {}, not {}", to_string(actual.spec.shape),
                       to_string(expected.spec.shape));
  }
  for (int i = 0; i < length(actual.values); ++i) {
    const double is = actual.values[i];
    const double wanted = expected.values[i];
    if (is == wanted || (std::isnan(is) && std::isnan(wanted))) continue;
    if (std::isfinite(wanted) &&
        std::abs(is - wanted) <= tolerance * std::max(1.0, std::abs(wanted))) {
      continue;
    }
    return fmt::format("element {} of {} is {}, not {}", i, to_string(actual.spec.shape), is,
                       wanted);
  }
  return "";
}

}  // namespace weft::sweep
