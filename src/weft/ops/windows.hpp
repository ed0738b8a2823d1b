#pragma once

#include "weft/ops/define.hpp"

// The geometry that convolution and pooling share.
namespace weft::ops {

Attrs to_attrs(const Windows& windows);
Windows windows_of(const Attrs& attrs);

// The shape of one value for each window over `field`. Throws if the windows do not fit.
Shape windowed_shape(const Shape& field, const Windows& windows);
// Throws unless `shape` is that.
void expect_windowed_shape(const Shape& shape, const Shape& field, const Windows& windows);

// Appends the spatial dims to those of a field and of its windows, with one factor for each. The
// factor counts windows, or if `over_field` the field's elements; the other side needs a halo.
void add_spatial_factors(Rule& rule, const Shape& field_shape, const Windows& windows,
                         bool over_field, std::vector<DimRule>& field,
                         std::vector<DimRule>& windowed);

}  // namespace weft::ops
