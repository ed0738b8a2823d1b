#include "weft/ops/lower.hpp"

#include <algorithm>

namespace weft {
namespace {

bool is_empty(const TensorSpec& tensor) { return volume(tensor.shape) == 0; }

Index position(const Box& box, const TensorSpec& tensor) {
  const Shape strides = tensor.strides();
  Index at = 0;
  for (std::size_t d = 0; d < strides.size(); ++d) {
    at += (box.ranges[d].lo - tensor.offset[d]) * strides[d];
  }
  return at;
}

}  // namespace

Call lower(const OpDef& op, Call call) {
  if (std::ranges::all_of(call.outputs, is_empty)) {
    call.kernel = "";
    return call;
  }
  call.kernel = op.name;
  if (op.lower) op.lower(call);
  if (call.kernel != "map" && std::ranges::any_of(call.inputs, is_empty)) call.kernel = "zero";
  return call;
}

StridedCopy copy_of_box(const Box& box, const TensorSpec& from, const TensorSpec& to) {
  return {.shape = box.shape(),
          .from = position(box, from),
          .from_strides = from.strides(),
          .to = position(box, to),
          .to_strides = to.strides()};
}

bool same_order(const TensorSpec& a, const TensorSpec& b) {
  const Shape first = a.strides();
  const Shape second = b.strides();
  for (std::size_t d = 0; d < first.size(); ++d) {
    if (a.shape[d] > 1 && first[d] != second[d]) return false;
  }
  return true;
}

}  // namespace weft
