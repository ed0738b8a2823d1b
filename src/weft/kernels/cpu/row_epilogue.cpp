#include "weft/kernels/cpu/row_epilogue.hpp"

#include <algorithm>
#include <utility>

#include "weft/kernels/cpu/strip_machine.hpp"
#include "weft/kernels/map_plan.hpp"
#include "weft/kernels/staged_product.hpp"
#include "weft/ops/epilogue.hpp"

namespace weft::kernels::cpu {
namespace {

constexpr Index kFewestSteps = 6;

}  // namespace

std::unique_ptr<RowEpilogue> RowEpilogue::make(const Call& call, const Product& product) {
  const auto computes = [](const MapStep& step) {
    return step.fn != Fn::constant && step.fn != Fn::copy;
  };
  if (!product.epilogue || product.n < 2 * kStripElements<float> ||
      std::ranges::count_if(call.map.steps, computes) < kFewestSteps ||
      std::ranges::any_of(call.map.outputs, &MapOutput::reduced)) {
    return nullptr;
  }
  Call row = epilogue_as_map(call);
  row.map.shape = {product.n};
  for (std::vector<TensorSpec>* tensors : {&row.inputs, &row.outputs}) {
    for (TensorSpec& tensor : *tensors) tensor = TensorSpec::whole({tensor.shape[1]}, tensor.dtype);
  }
  std::unique_ptr<RowMap> map = make_row_map(row);
  return map ? std::make_unique<RowEpilogue>(call, product, std::move(map)) : nullptr;
}

RowEpilogue::RowEpilogue(const Call& call, const Product& product, std::unique_ptr<RowMap> map)
    : map_(std::move(map)) {
  const auto add = [&](const TensorSpec& spec, int tensor, bool output) {
    const Index size = volume(spec.shape);
    ports_.push_back({tensor, output, static_cast<Index>(size_of(spec.dtype)),
                      size > product.n ? product.n : 0, size > 1 ? 1 : 0});
  };
  for (int i = product_inputs(call); i < length(call.inputs); ++i) add(call.inputs[i], i, false);
  for (int o = 0; o < length(call.outputs); ++o) add(call.outputs[o], o, true);
}

void RowEpilogue::apply(const Launch& launch, Range rows, Range columns,
                        RowMap::Rows product) const {
  RowMap::Rows tensors[kMaxMapTensors];
  tensors[0] = {product.data, product.stride, true};
  std::ranges::transform(ports_, tensors + 1, [&](const Port& port) {
    void* data = port.output ? launch.outputs[port.tensor] : launch.inputs[port.tensor];
    const Index first = rows.lo * port.row_stride + columns.lo * port.column_stride;
    return RowMap::Rows{static_cast<std::byte*>(data) + first * port.element_bytes,
                        port.row_stride};
  });
  map_->run({tensors, ports_.size() + 1}, rows.size(), columns.size());
}

}  // namespace weft::kernels::cpu
