// The `grad` layer.

#include "weft/autodiff/gradients.hpp"
#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

// Layers read an input of another dtype through casts. The gradient by those is the input's, and
// is not rounded to its dtype.
std::vector<Val> sources_for(const LayerCall& call, Val x) {
  if (x.dtype() == call.mode.dtype) return {x};
  std::vector<Val> casts;
  for (const Node& node : call.builder.graph().nodes) {
    if (node.op->name == "cast" && node.inputs[0] == x.id)
      casts.push_back(call.builder.val(node.outputs[0]));
  }
  return casts;
}

Val grad(LayerCall& call) {
  const Val x = call.operands[1];
  if (!is_float(x.dtype())) throw InputError("there is no derivative by integers");
  const Val y = call.real(0);
  const Val ones = ops::constant(call.builder, 1, y.dtype(), y.shape());
  const std::optional<Ragged> ragged = ragged_of(call.operands[0]);
  const Val weights = ragged ? pad_with(ones, *ragged, 0) : ones;
  Val result;
  for (const Val part : forward_gradients(y, weights, sources_for(call, x))) {
    if (part) result = result ? result + part : part;
  }
  if (!result) {
    throw InputError(
        "its first input does not vary with its second, so the derivative would be zero");
  }
  // The ops of a derivative mask what their forward ops masked, so there is nothing to check.
  call.lengths = LayerCall::Lengths::settled;
  return mark(ops::reshape(result, result.shape()), ragged_of(x));
}

}  // namespace

LayerTable derivative_layers() { return {{"grad", grad, {}, 2, 2}}; }

}  // namespace weft::nn
