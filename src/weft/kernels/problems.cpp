#include "weft/kernels/problems.hpp"

#include <utility>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/ops/epilogue.hpp"

namespace weft::kernels {

Product Product::of(const Call& call) {
  const Shape& a = call.inputs.at(0).shape;
  const Shape& b = call.inputs.at(1).shape;
  const Index batch_dims = call.attrs.integer("batch_dims");
  const Index inner_dims = call.attrs.integer("inner_dims");
  Product product{.transpose_a = call.attrs.flag("transpose_a"),
                  .transpose_b = call.attrs.flag("transpose_b"),
                  .bias = product_inputs(call) == 3,
                  .operands = call.attrs.flag("bf16") ? DType::bf16 : call.inputs[0].dtype,
                  .epilogue = has_epilogue(call)};
  const auto inner = product.transpose_a ? a.begin() + batch_dims : a.end() - inner_dims;
  product.batch = volume(Shape(a.begin(), a.begin() + batch_dims));
  product.k = volume(Shape(inner, inner + inner_dims));
  product.m = volume(a) / (product.batch * product.k);
  product.n = volume(b) / (product.batch * product.k);
  const Shape& c = product.epilogue ? call.map.shape : call.outputs.at(0).shape;
  require(product.batch * product.m * product.n == volume(c) &&
              product.batch * product.k * product.n == volume(b),
          "the shards of a product fit together");
  for (const DType dtype : {call.inputs[0].dtype, call.inputs[1].dtype}) {
    require(dtype == product.operands || (dtype == DType::f32 && call.attrs.flag("bf16")),
            "a product's operands have one dtype");
  }
  require(!product.bias || volume(call.inputs[2].shape) == product.n,
          "a bias has an element for each column");
  return product;
}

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

Convolution Convolution::of(const Call& call) {
  const TensorSpec* field = &call.inputs.at(0);
  const TensorSpec* weight = &call.inputs.at(1);
  const TensorSpec* result = &call.outputs.at(0);
  Pass pass = Pass::forward;
  if (call.kernel == "conv_grad_input") {
    pass = Pass::grad_input;
    std::swap(field, result);
  } else if (call.kernel == "conv_grad_weight") {
    pass = Pass::grad_weight;
    std::swap(weight, result);
  }
  const Convolution conv{.pass = pass,
                         .geometry = WindowGeometry::of(call.attrs, *field, *result),
                         .field_channels = field->shape[1],
                         .result_channels = result->shape[1],
                         .groups = field->shape[1] / weight->shape.at(1),
                         .operands = call.inputs[0].dtype};
  require(conv.groups * weight->shape[1] == conv.field_channels &&
              conv.result_channels % conv.groups == 0 &&
              conv.weight_size() == volume(weight->shape),
          "the shards of a convolution hold whole groups");
  require(weight->strides() == dense_strides(weight->shape) || weight->shape[1] == 1 ||
              conv.geometry.kernel_size() == 1,
          "a convolution's weight is row-major");
  require(call.inputs[1].dtype == conv.operands, "a convolution's operands have one dtype");
  return conv;
}

Recurrence::Recurrence(const Call& call)
    : dtype(call.inputs.at(0).dtype),
      batch(call.inputs[0].shape.at(0)),
      times(call.inputs[0].shape.at(1)),
      width(call.inputs.at(1).shape.at(1)),
      gates(call.inputs[1].shape[0]),
      gru(call.attrs.flag("gru")),
      reverse(call.attrs.flag("reverse")),
      backward(call.kernel == "recurrent_grad") {}

AttentionProblem::AttentionProblem(const Call& call)
    : q(call.inputs.at(0)),
      batch(q.shape.at(0)),
      queries(q.shape.at(1)),
      groups(q.shape.at(2)),
      heads(q.shape.at(3)),
      d(q.shape.at(4)),
      keys(call.inputs.at(1).shape.at(1)),
      causal(call.attrs.flag("causal")),
      dropout(call.attrs.number("p")),
      name_hash(dropout > 0 ? stable_hash(call.attrs.text("name")) : 0),
      backward(call.kernel == "attention_grad"),
      lengths(length(call.inputs) > (backward ? 6 : 3) ? length(call.inputs) - 1 : -1) {
  for (const TensorSpec& tensor : {call.inputs[1], call.inputs.at(2)}) {
    require(tensor.shape == Shape{batch, keys, groups, d} && tensor.dtype == q.dtype,
            "keys and values fit the queries");
  }
  require(!backward || call.inputs.at(3).dtype == q.dtype, "dy has the dtype of the queries");
}

}  // namespace weft::kernels
