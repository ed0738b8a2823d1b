#include "weft/ops/windows.hpp"

#include <fmt/core.h>

namespace weft::ops {
namespace {

Window window_at(const Windows& windows, int d) {
  return {windows.stride[d], windows.padding[d], (windows.kernel[d] - 1) * windows.dilation[d] + 1};
}

}  // namespace

Attrs to_attrs(const Windows& windows) {
  return {{"kernel", windows.kernel},
          {"stride", windows.stride},
          {"padding", windows.padding},
          {"dilation", windows.dilation}};
}

Windows windows_of(const Attrs& attrs) {
  return {attrs.list("kernel"), attrs.list("stride"), attrs.list("padding"),
          attrs.list("dilation")};
}

Shape windowed_shape(const Shape& field, const Windows& windows) {
  const int spatial = length(field) - 2;
  if (spatial < 1 || spatial > 3) {
    throw InputError("expected [batch, channels] and 1 to 3 more dims, not " + to_string(field));
  }
  for (const Shape* list :
       {&windows.kernel, &windows.stride, &windows.padding, &windows.dilation}) {
    if (length(*list) != spatial) {
      throw InputError(fmt::format("{} does not have one entry for each spatial dim of {}",
                                   to_string(*list), to_string(field)));
    }
  }
  Shape shape = field;
  for (int d = 0; d < spatial; ++d) {
    const Window window = window_at(windows, d);
    const Index room = field[d + 2] + 2 * window.padding - window.span;
    if (room < 0) {
      throw InputError(fmt::format("a window of {} does not fit in dim {} of {} with padding {}",
                                   window.span, d + 2, to_string(field), window.padding));
    }
    shape[d + 2] = room / window.stride + 1;
  }
  return shape;
}

void expect_windowed_shape(const Shape& shape, const Shape& field, const Windows& windows) {
  Shape expected = windowed_shape(field, windows);
  expected[1] = shape.at(1);
  if (shape != expected) {
    throw InputError(fmt::format("the windows over {} make {}, not {}", to_string(field),
                                 to_string(expected), to_string(shape)));
  }
}

void add_spatial_factors(Rule& rule, const Shape& field_shape, const Windows& windows,
                         bool over_field, std::vector<DimRule>& field,
                         std::vector<DimRule>& windowed) {
  const Shape sizes = over_field ? field_shape : windowed_shape(field_shape, windows);
  for (int d = 0; d < length(windows.kernel); ++d) {
    const DimRule plain = rule.add_factor(sizes[d + 2]);
    DimRule halo = plain;
    halo.window = window_at(windows, d);
    halo.window->transposed = over_field;
    field.push_back(over_field ? plain : halo);
    windowed.push_back(over_field ? halo : plain);
  }
}

}  // namespace weft::ops
