#include "weft/kernels/cpu/windows.hpp"

#include <numeric>

namespace weft::kernels::cpu {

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
