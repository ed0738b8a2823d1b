#include "weft/kernels/cpu/windows.hpp"

#include <numeric>

#include "weft/base/error.hpp"

namespace weft::kernels::cpu {

WindowGeometry WindowGeometry::of(const Attrs& attrs, const TensorSpec& field,
                                  const TensorSpec& result) {
  WindowGeometry geometry{.batch = field.shape.at(0), .ndim = length(attrs.list("kernel"))};
  require(geometry.ndim >= 1 && geometry.ndim <= 3, "windows have 1 to 3 dims");
  for (const TensorSpec* tensor : {&field, &result}) {
    require(length(tensor->shape) == geometry.ndim + 2 && tensor->shape[0] == geometry.batch,
            "a field and its result have the same samples and dims");
    const bool same_either_way =
        tensor->shape[1] == 1 || volume(tensor->shape) == tensor->shape[0] * tensor->shape[1];
    require(tensor->channels_last || same_either_way, "windowed tensors are channels-last");
  }
  for (int i = 0; i < geometry.ndim; ++i) {
    const Index stride = attrs.list("stride").at(i);
    const Index first_window = result.offset.at(i + 2) * stride - attrs.list("padding").at(i);
    geometry.dims[3 - geometry.ndim + i] = {.field = field.shape[i + 2],
                                            .result = result.shape[i + 2],
                                            .kernel = attrs.list("kernel")[i],
                                            .stride = stride,
                                            .dilation = attrs.list("dilation").at(i),
                                            .before = field.offset.at(i + 2) - first_window};
  }
  return geometry;
}

Taps Taps::of_results(const WindowGeometry& geometry) {
  Taps taps;
  taps.batch_ = geometry.batch;
  for (int i = 0; i < 3; ++i) {
    const WindowDim& dim = geometry.dims[i];
    taps.dims_[i] = {std::vector<Run>(dim.result), dim.field, dim.kernel, dim.dilation, 1};
    for (Index window = 0; window < dim.result; ++window) {
      const Index start = window * dim.stride - dim.before;
      const Index first = std::max<Index>(0, ceil_div(-start, dim.dilation));
      const Index end = std::min(dim.kernel, ceil_div(dim.field - start, dim.dilation));
      if (first >= end) continue;
      taps.dims_[i].runs[window] = {start + first * dim.dilation, static_cast<int>(first),
                                    static_cast<int>(end - first)};
    }
  }
  return taps;
}

Taps Taps::of_field(const WindowGeometry& geometry) {
  Taps taps;
  taps.batch_ = geometry.batch;
  for (int i = 0; i < 3; ++i) {
    const WindowDim& dim = geometry.dims[i];
    const Index common = std::gcd(dim.stride, dim.dilation);
    taps.dims_[i] = {std::vector<Run>(dim.field), dim.result, dim.kernel, -dim.dilation / common,
                     dim.stride / common};
    for (int place = 0; place < dim.kernel; ++place) {
      for (Index window = 0; window < dim.result; ++window) {
        const Index at = window * dim.stride - dim.before + place * dim.dilation;
        if (at < 0 || at >= dim.field) continue;
        Run& run = taps.dims_[i].runs[at];
        if (run.count == 0) run = {window, place, 0};
        ++run.count;
      }
    }
  }
  return taps;
}

}  // namespace weft::kernels::cpu
