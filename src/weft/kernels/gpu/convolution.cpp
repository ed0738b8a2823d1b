// Brings a convolution on shards into the form that the library takes, through copies in the
// workspace: a channels-last weight, a field with any uneven padding written out, and f32 operands.

#include <algorithm>
#include <utility>

#include "weft/base/error.hpp"
#include "weft/kernels/gpu/parts.hpp"
#include "weft/kernels/gpu/sequence.hpp"
#include "weft/kernels/makers.hpp"

namespace weft::kernels::gpu {
namespace {

using Pass = Convolution::Pass;

// Whether the same padding on both sides gives just these windows.
bool is_even(const WindowDim& dim) {
  const Index slack = dim.field + 2 * dim.before - dim.span();
  return dim.before >= 0 && dim.before < dim.span() && slack >= 0 &&
         slack / dim.stride + 1 == dim.result;
}

Convolution with_even_padding(Convolution conv) {
  for (WindowDim& dim : conv.geometry.dims) {
    if (is_even(dim)) continue;
    dim.field = dim.span(dim.result);
    dim.before = 0;
  }
  return conv;
}

// How one of the three tensors differs between the call and the library.
struct Staging {
  StridedCopy copy;  // from the call's tensor to the library's
  Index own_elements = 0;
  Index staged_elements = 0;
  bool moves = false;
};

Shape field_shape(const Convolution& conv) {
  const auto& dims = conv.geometry.dims;
  return {conv.geometry.batch, dims[0].field, dims[1].field, dims[2].field, conv.field_channels};
}

Staging stage_field(const Convolution& conv, const Convolution& even) {
  const Shape own = field_shape(conv);
  const Shape staged = field_shape(even);
  Staging staging{{0, own, 0, dense_strides(own), 0, dense_strides(staged)},
                  volume(own),
                  volume(staged),
                  own != staged};
  for (int d = 0; d < 3; ++d) {
    const Index shift = conv.geometry.dims[d].before - even.geometry.dims[d].before;
    const Index first = std::max<Index>(0, -shift);
    const Index end = std::min(own[d + 1], staged[d + 1] - shift);
    staging.copy.shape[d + 1] = std::max<Index>(0, end - first);
    staging.copy.from += first * staging.copy.from_strides[d + 1];
    staging.copy.to += (first + shift) * staging.copy.to_strides[d + 1];
    staging.moves = staging.moves || shift != 0;
  }
  return staging;
}

Staging stage_weight(const Convolution& conv) {
  const Shape shape{conv.result_channels, conv.field_channels / conv.groups,
                    conv.geometry.kernel_size()};
  return {{0, shape, 0, dense_strides(shape), 0, dense_strides(shape, true)},
          volume(shape),
          volume(shape),
          shape[1] > 1 && shape[2] > 1};
}

Staging stage_result(const Convolution& conv) {
  const Index elements = conv.geometry.batch * conv.geometry.result_size() * conv.result_channels;
  return {{0, {elements}, 0, {1}, 0, {1}}, elements, elements, false};
}

// What the copy does not reach of the `elements` at `to` becomes zero.
void add_copy(Sequence& sequence, const StridedCopy& copy, Place from, DType from_type, Place to,
              DType to_type, Index elements) {
  if (volume(copy.shape) < elements) {
    sequence.add_clear(to, elements * static_cast<Index>(size_of(to_type)));
  }
  if (volume(copy.shape) > 0) sequence.add(make_block_copy(copy, from_type, to_type), {from}, {to});
}

// The library gets operands of the given type.
std::unique_ptr<Kernel> make_staged(const Convolution& conv, DType operands, bool tf32) {
  Convolution even = with_even_padding(conv);
  even.operands = operands;
  std::unique_ptr<Kernel> library = make_library_convolution(even, tf32);
  if (!library) return nullptr;

  auto stagings =
      conv.in_call_order(stage_field(conv, even), stage_weight(conv), stage_result(conv));

  auto sequence = std::make_unique<Sequence>();
  std::vector inputs{Place::input(0), Place::input(1)};
  for (int i = 0; i < 2; ++i) {
    const Staging& staging = stagings[i];
    if (!staging.moves && operands == conv.operands) continue;
    inputs[i] = sequence->reserve(staging.staged_elements, operands);
    add_copy(*sequence, staging.copy, Place::input(i), conv.operands, inputs[i], operands,
             staging.staged_elements);
  }
  Staging& back = stagings[2];
  const DType result = result_type(operands);
  const Place output =
      back.moves ? sequence->reserve(back.staged_elements, result) : Place::output(0);
  sequence->add(std::move(library), inputs, {output});
  if (back.moves) {
    std::swap(back.copy.from, back.copy.to);
    std::swap(back.copy.from_strides, back.copy.to_strides);
    add_copy(*sequence, back.copy, output, result, Place::output(0), result, back.own_elements);
  }
  return sequence;
}

// A weight has too few elements to occupy a GPU, so the positions are divided as well.
std::unique_ptr<Kernel> make_plain_weight_gradient(const Convolution& conv) {
  constexpr Index kThreads = Index{1} << 18U;
  constexpr Index kLeastPositions = 32;
  const Index size = conv.weight_size();
  const Index positions = conv.geometry.batch * conv.geometry.result_size();
  const Index parts = std::min(ceil_div(kThreads, size), ceil_div(positions, kLeastPositions));
  const Call join{.inputs = {TensorSpec::whole({parts, size}, DType::f64)},
                  .outputs = {TensorSpec::whole({1, size}, result_type(conv.operands))},
                  .map = {{parts, size}, {}, {{0, true}}}};
  auto sequence = std::make_unique<Sequence>();
  const Place sums = sequence->reserve(parts * size, DType::f64);
  sequence->add(make_plain_convolution(conv, parts), {Place::input(0), Place::input(1)}, {sums});
  sequence->add(make_map(join), {sums}, {Place::output(0)});
  return sequence;
}

}  // namespace

std::unique_ptr<Kernel> make_convolution(const Call& call) {
  const Convolution conv = Convolution::of(call);
  require(call.outputs[0].dtype == result_type(conv.operands), "a convolution gives f32 or f64");
  std::unique_ptr<Kernel> kernel = make_staged(conv, conv.operands, call.attrs.flag("tf32"));
  // Not all shapes have an engine from bf16 to f32. TF32 holds every bf16, so it loses nothing.
  if (!kernel && conv.operands == DType::bf16) kernel = make_staged(conv, DType::f32, true);
  if (kernel) return kernel;
  return conv.pass == Pass::grad_weight ? make_plain_weight_gradient(conv)
                                        : make_plain_convolution(conv, 1);
}

}  // namespace weft::kernels::gpu
