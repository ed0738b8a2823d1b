#include <algorithm>
#include <array>

#include "weft/kernels/cuda/cudnn.hpp"
#include "weft/kernels/gpu/parts.hpp"

namespace weft::kernels::cuda {
namespace {

// An engine may have this much workspace, or as much as its tensors take if that is more.
constexpr Index kAmpleWorkspace = Index{256} << 20U;

// A pass as cuDNN names it. The tensors are in the order of the call's.
struct PassNames {
  cudnnBackendDescriptorType_t operation;
  cudnnBackendAttributeName_t windows, alpha, beta;
  std::array<cudnnBackendAttributeName_t, 3> tensors;
};

// In the order of Convolution::Pass.
constexpr std::array<PassNames, 3> kPasses{{
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX}},
    {CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA,
     {CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
      CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW}},
}};

cudnnDataType_t type_of(DType dtype) {
  if (dtype == DType::bf16) return CUDNN_DATA_BFLOAT16;
  return dtype == DType::f64 ? CUDNN_DATA_DOUBLE : CUDNN_DATA_FLOAT;
}

// `start`, and then a member of each windowed dim. cuDNN needs at least two of those.
Shape along_dims(const Convolution& conv, Index WindowDim::* member, Shape start = {}) {
  for (int d = conv.geometry.ndim == 3 ? 0 : 1; d < 3; ++d) {
    start.push_back(conv.geometry.dims[d].*member);
  }
  return start;
}

Descriptor windows_of(const Convolution& conv) {
  const Shape padding = along_dims(conv, &WindowDim::before);
  Descriptor windows(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  return windows
      .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
           type_of(gpu::result_type(conv.operands)))
      .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_TYPE_CONVOLUTION_MODE, CUDNN_CROSS_CORRELATION)
      .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, Shape{length(padding)})
      .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, padding)
      .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, padding)
      .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, along_dims(conv, &WindowDim::dilation))
      .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, along_dims(conv, &WindowDim::stride))
      .finalize();
}

// The library finds the groups from the channels of the field and of the weight.
std::array<Shape, 3> shapes_of(const Convolution& conv) {
  const Index batch = conv.geometry.batch;
  return conv.in_call_order(along_dims(conv, &WindowDim::field, {batch, conv.field_channels}),
                            along_dims(conv, &WindowDim::kernel,
                                       {conv.result_channels, conv.field_channels / conv.groups}),
                            along_dims(conv, &WindowDim::result, {batch, conv.result_channels}));
}

}  // namespace
}  // namespace weft::kernels::cuda

namespace weft::kernels::gpu {

std::unique_ptr<Kernel> make_library_convolution(const Convolution& conv, bool tf32) {
  const cuda::PassNames& names = cuda::kPasses.at(static_cast<std::size_t>(conv.pass));
  const DType result = result_type(conv.operands);
  const std::array<Shape, 3> shapes = cuda::shapes_of(conv);
  const auto form = [&](int t, DType dtype) {
    return cuda::TensorForm{cuda::type_of(dtype), shapes[t], dense_strides(shapes[t], true)};
  };
  cuda::Graph graph;
  cuda::Descriptor operation(names.operation);
  for (int t = 0; t < 2; ++t) {
    operation.set(names.tensors[t],
                  graph.stored(form(t, conv.operands), Place::input(t)).descriptor);
  }
  // Only the engines that fuse a function after the convolution can make f32 from bf16.
  const bool widens = conv.operands != result;
  const cuda::Tensor output = graph.stored(form(2, result), Place::output(0));
  const cuda::Tensor sums = widens ? graph.passing(output.form) : output;
  operation.set(names.tensors[2], sums.descriptor);
  operation.set(names.windows, cuda::windows_of(conv));
  if (result == DType::f64) {
    operation.set(names.alpha, CUDNN_TYPE_DOUBLE, 1.0).set(names.beta, CUDNN_TYPE_DOUBLE, 0.0);
  } else {
    operation.set(names.alpha, CUDNN_TYPE_FLOAT, 1.0F).set(names.beta, CUDNN_TYPE_FLOAT, 0.0F);
  }
  graph.add(operation);
  if (widens) graph.apply(CUDNN_POINTWISE_IDENTITY, {sums}, output);
  const Index bytes = (volume(shapes[0]) + volume(shapes[1]) + volume(shapes[2])) *
                      static_cast<Index>(size_of(result));
  return graph.build(tf32 || conv.operands != DType::f32, std::max(cuda::kAmpleWorkspace, bytes));
}

}  // namespace weft::kernels::gpu
