#include "weft/ir/rule.hpp"

namespace weft {

Range DimRule::range(Range of_factor, Index extent) const {
  if (factor < 0) return {0, extent};
  if (!window) return {of_factor.lo * scale, of_factor.hi * scale};
  if (of_factor.size() == 0) return {};
  const auto [stride, padding, span, transposed] = *window;
  const Index last = of_factor.hi - 1;
  const Range reach = transposed
                          ? Range{ceil_div(of_factor.lo + padding - span + 1, stride),
                                  floor_div(last + padding, stride) + 1}
                          : Range{of_factor.lo * stride - padding, last * stride - padding + span};
  const Index lo = std::clamp<Index>(reach.lo, 0, extent);
  return {lo, std::clamp(reach.hi, lo, extent)};
}

DimRule Rule::add_factor(Index size) {
  factors.push_back(size);
  return {.factor = length(factors) - 1};
}

const std::vector<DimRule>& Rule::slot(int index) const {
  return index < length(inputs) ? inputs[index] : outputs[index - inputs.size()];
}

int dim_of(const std::vector<DimRule>& dims, int factor) {
  for (int d = 0; d < length(dims); ++d) {
    if (dims[d].factor == factor) return d;
  }
  return -1;
}

}  // namespace weft
