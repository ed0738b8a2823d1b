// Layers that slide a window over the dims after [batch, channels].
#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/nn/layer.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

std::optional<Ragged> ragged_field(LayerCall& call) { return heed_lengths_in(call, {2, 3, 4}); }

// Past the end of a sequence, windows see what they would see past the end of the field.
Val field_operand(LayerCall& call, double padding = 0) {
  const Val x = call.real();
  expect_dims(x, 3, 5, "[batch, channels] and 1 to 3 more dims");
  const std::optional<Ragged> ragged = ragged_field(call);
  return ragged ? pad_with(x, *ragged, padding) : x;
}

// Gives each sample of y the length that it would have on its own. If `transposed`, y is the field.
Val with_lengths(LayerCall& call, Val y, const ops::Windows& windows, bool transposed = false) {
  const std::optional<Ragged> ragged = ragged_field(call);
  if (!ragged) return y;
  const int d = ragged->dim - 2;
  const Index stride = windows.stride[d];
  const Index reach = windows.dilation[d] * (windows.kernel[d] - 1) + 1 - 2 * windows.padding[d];
  const Index extent = y.extent(ragged->dim);
  const LengthRule rule =
      transposed ? LengthRule{.times = stride,
                              .plus = extent - call.operands[0].extent(ragged->dim) * stride}
                 : LengthRule{.plus = stride - reach, .over = stride};
  return mark(y, derive_lengths(call, *ragged, rule, extent));
}

// An attribute with an entry for each spatial dim, where a single number stands for all.
Shape per_dim(const LayerCall& call, const char* key) {
  const int dims = call.operands[0].ndim() - 2;
  Shape entries = call.attrs.list(key);
  if (entries.size() == 1) entries.resize(dims, Index{entries[0]});
  if (length(entries) != dims) {
    throw InputError(fmt::format("'{}' has {} entries, but shape {} has {} after the channels", key,
                                 entries.size(), to_string(call.operands[0].shape()), dims));
  }
  return entries;
}

// Pools have no default stride in their table, because it is their kernel.
ops::Windows windows_of(const LayerCall& call) {
  const Shape kernel = per_dim(call, "kernel");
  check_size(kernel);
  return {kernel, call.attrs.has("stride") ? per_dim(call, "stride") : kernel,
          per_dim(call, "padding"),
          call.attrs.has("dilation") ? per_dim(call, "dilation") : Shape(kernel.size(), 1)};
}

// [outer, inner / groups, kernel...]
Shape weight_shape(const LayerCall& call, Index outer, Index inner, const Shape& kernel) {
  const Index groups = call.attrs.integer("groups");
  if (outer % groups != 0 || inner % groups != 0) {
    throw InputError(fmt::format("'groups' ({}) must divide its {} input and {} output channels",
                                 groups, call.operands[0].extent(1),
                                 call.attrs.integer("channels")));
  }
  Shape shape{outer, inner / groups};
  shape.insert(shape.end(), kernel.begin(), kernel.end());
  return shape;
}

Val add_bias(const LayerCall& call, Val y, ops::Init initial) {
  if (!call.attrs.flag("bias")) return y;
  return y + per_channel(call.parameter(".bias", {y.extent(1)}, initial), y.ndim());
}

Val conv(LayerCall& call) {
  const Val x = field_operand(call);
  const ops::Windows windows = windows_of(call);
  const Shape shape =
      weight_shape(call, call.attrs.integer("channels"), x.extent(1), windows.kernel);
  const ops::Init initial = fan_in_uniform(shape);
  const Val y = ops::conv(x, call.weight(".weight", shape, initial), windows);
  return add_bias(call, with_lengths(call, y, windows), initial);
}

// The shape of a field that has one window for each element of y, and `extra` elements to spare.
Shape field_shape(Val y, Index channels, const ops::Windows& windows, const Shape& extra) {
  Shape shape{y.extent(0), channels};
  for (int d = 0; d < length(extra); ++d) {
    check_size({y.extent(d + 2), windows.stride[d]});
    const Index span = windows.dilation[d] * (windows.kernel[d] - 1) + 1;
    shape.push_back((y.extent(d + 2) - 1) * windows.stride[d] + span - 2 * windows.padding[d] +
                    extra[d]);
    if (shape.back() < 1) {
      throw InputError(fmt::format("'padding' {} leaves no output from shape {}",
                                   to_string(windows.padding), to_string(y.shape())));
    }
  }
  check_size(shape);
  return shape;
}

Val conv_transpose(LayerCall& call) {
  Val x = field_operand(call);
  const ops::Windows windows = windows_of(call);
  Shape extra = per_dim(call, "output_padding");
  for (int d = 0; d < length(extra); ++d) {
    if (extra[d] >= std::max(windows.stride[d], windows.dilation[d])) {
      throw InputError(fmt::format(
          "'output_padding' must be less than 'stride' or 'dilation', but is {}", extra[d]));
    }
    // Each whole stride of it has room for another window, whose input is zero.
    Shape zeros = x.shape();
    zeros[d + 2] = extra[d] / windows.stride[d];
    extra[d] %= windows.stride[d];
    if (zeros[d + 2] > 0)
      x = ops::concat({x, ops::constant(call.builder, 0, x.dtype(), zeros)}, d + 2);
  }
  const Index channels = call.attrs.integer("channels");
  const Shape shape = weight_shape(call, x.extent(1), channels, windows.kernel);
  const ops::Init initial = fan_in_uniform(shape);
  const Val y = ops::conv_transpose(x, call.weight(".weight", shape, initial), windows,
                                    field_shape(x, channels, windows, extra));
  return add_bias(call, with_lengths(call, y, windows, true), initial);
}

ops::Windows pool_windows(const LayerCall& call) {
  ops::Windows windows = windows_of(call);
  for (int d = 0; d < length(windows.kernel); ++d) {
    if (windows.padding[d] > windows.kernel[d] / 2) {
      throw InputError(fmt::format("'padding' {} must be at most half of 'kernel' {}",
                                   to_string(windows.padding), to_string(windows.kernel)));
    }
  }
  return windows;
}

Val max_pool(LayerCall& call) {
  const Val x = field_operand(call, -kInfinity);
  const ops::Windows windows = pool_windows(call);
  const Val y = with_lengths(call, ops::max_pool(x, windows), windows);
  return ragged_field(call) ? pad_with(y, *ragged_of(y), 0) : y;
}

Val avg_pool(LayerCall& call) {
  const Val x = field_operand(call);
  const ops::Windows windows = pool_windows(call);
  return with_lengths(call, ops::sum_pool(x, windows), windows) /
         static_cast<double>(volume(windows.kernel));
}

Val upsample(LayerCall& call) {
  const Val x = field_operand(call);
  const Shape scale = per_dim(call, "scale");
  const Shape zeros(scale.size(), 0);
  const ops::Windows windows{scale, scale, zeros, Shape(scale.size(), 1)};
  const Val y = ops::sum_pool_transpose(x, windows, field_shape(x, x.extent(1), windows, zeros));
  return with_lengths(call, y, windows, true);
}

}  // namespace

LayerTable window_layers() {
  using namespace field;
  const Field kernel = integers("kernel", kCount).required();
  const Field padding = integers("padding", kCountOrZero).or_else(Shape{0});
  const Fields pool{kernel, integers("stride", kCount), padding};
  const Fields convolution{integer("channels", kCount).required(),
                           kernel,
                           integers("stride", kCount).or_else(Shape{1}),
                           padding,
                           integers("dilation", kCount).or_else(Shape{1}),
                           integer("groups", kCount).or_else(Index{1}),
                           flag("bias", true),
                           text("tie"),
                           nested("init")};
  return {
      {"conv", conv, convolution},
      {"conv_transpose", conv_transpose,
       convolution + Fields{integers("output_padding", kCountOrZero).or_else(Shape{0})}},
      {"max_pool", max_pool, pool},
      {"avg_pool", avg_pool, pool},
      {"upsample", upsample, {integers("scale", kCount).required(), choice("mode", {"nearest"})}},
  };
}

}  // namespace weft::nn
