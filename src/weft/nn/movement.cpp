// Layers that rearrange elements. Integers pass through them unchanged.
#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"
#include "weft/nn/layer.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

Val reshape(LayerCall& call) {
  const Val x = call.movable();
  const Shape& given = call.attrs.list("shape");
  Shape shape = given;
  const auto open = std::find(shape.begin(), shape.end(), -1);
  if (open != shape.end()) *open = 1;
  check_size(shape);
  const bool positive = std::all_of(shape.begin(), shape.end(), [](Index n) { return n > 0; });
  if (positive && open != shape.end()) *open = volume(x.shape()) / volume(shape);
  if (!positive || volume(shape) != volume(x.shape())) {
    throw InputError(
        fmt::format("cannot reshape {} to {}", to_string(x.shape()), to_string(given)));
  }
  return ops::reshape(x, shape);
}

Val flatten(LayerCall& call) {
  const Val x = call.movable();
  expect_dims(x, 1, kMaxDims, "[batch, ...]");
  return ops::reshape(x, {x.extent(0), volume(x.shape()) / x.extent(0)});
}

Val transpose(LayerCall& call) {
  const Val x = call.movable();
  Shape order = call.attrs.list("order");
  for (Index& dim : order) dim = dim_of(x, dim);
  const Shape dims = ops::all_dims(x);
  if (!std::is_permutation(order.begin(), order.end(), dims.begin(), dims.end())) {
    throw InputError(fmt::format("'order' {} must have each dim of shape {} once",
                                 to_string(call.attrs.list("order")), to_string(x.shape())));
  }
  return ops::transpose(x, order);
}

Val concat(LayerCall& call) {
  const DType first = call.operands[0].dtype();
  const bool alike = std::all_of(call.operands.begin(), call.operands.end(),
                                 [&](Val part) { return part.dtype() == first; });
  std::vector<Val> parts(call.operands.size());
  for (int i = 0; i < length(parts); ++i) parts[i] = alike ? call.movable(i) : call.real(i);
  return ops::concat(parts, dim_of(parts[0], call.attrs.integer("dim")));
}

// A negative `stop` counts from each sequence's own end.
Val slice_sequences(LayerCall& call, Val x, const Ragged& ragged) {
  const Index extent = x.extent(ragged.dim);
  const Index start = call.attrs.integer("start");
  if (start < 0) throw InputError("in a ragged dim, 'start' cannot count from the end");
  const Index stop =
      call.attrs.has("stop") ? call.attrs.integer("stop") : static_cast<Index>(kExtent.hi);
  const Index end = stop < 0 ? extent + stop : std::min(extent, stop);
  const Val part = ops::slice(x, ragged.dim, start, end);
  const Index dropped = start - std::min<Index>(stop, 0);
  return mark(part,
              derive_lengths(call, ragged,
                             {.plus = -dropped, .most = stop < 0 ? LengthRule::kAny : stop - start},
                             end - start));
}

Val slice(LayerCall& call) {
  const Val x = call.movable();
  const int dim = dim_of(x, call.attrs.integer("dim"));
  if (const std::optional<Ragged> ragged = heed_lengths_in(call, {dim}))
    return slice_sequences(call, x, *ragged);
  const Index extent = x.extent(dim);
  const auto place = [&](Index at) {
    return std::clamp<Index>(at < 0 ? at + extent : at, 0, extent);
  };
  const Index start = call.attrs.integer("start");
  const Index stop = call.attrs.has("stop") ? call.attrs.integer("stop") : extent;
  if (place(start) >= place(stop)) {
    throw InputError(fmt::format("{}:{} selects nothing from dim {} of shape {}", start, stop, dim,
                                 to_string(x.shape())));
  }
  return ops::slice(x, dim, place(start), place(stop));
}

Val expand(LayerCall& call) {
  const Val x = call.movable();
  const Shape& given = call.attrs.list("shape");
  Shape shape = given;
  const int added = length(shape) - x.ndim();
  for (int d = 0; added >= 0 && d < x.ndim(); ++d) {
    if (shape[added + d] == -1) shape[added + d] = x.extent(d);
  }
  const bool positive = std::all_of(shape.begin(), shape.end(), [](Index n) { return n > 0; });
  if (!positive || broadcast(x.shape(), shape) != shape) {
    throw InputError(fmt::format("cannot expand {} to {}", to_string(x.shape()), to_string(given)));
  }
  check_size(shape);
  return ops::expand(x, shape);
}

Val stop_gradient(LayerCall& call) {
  const Val x = call.movable();
  return is_float(x.dtype()) ? ops::stop_gradient(x) : x;
}

Val reshard(LayerCall& call) {
  const Val x = call.movable();
  if (length(call.pin.dims) > x.ndim()) {
    throw InputError(fmt::format("'to' has {} entries, but shape {} has fewer dims",
                                 call.pin.dims.size(), to_string(x.shape())));
  }
  call.pin.optional = true;
  return ops::reshard(x, call.pin);
}

}  // namespace

LayerTable movement_layers() {
  using namespace field;
  const Field target = shape("shape", {.lo = -1, .hi = kExtent.hi}).required();
  return {
      {"reshape", reshape, {target}},
      {"flatten", flatten},
      {"transpose", transpose, {integers("order").required()}},
      {"concat", concat, {integer("dim").or_else(Index{0})}, 1, LayerDef::kMany},
      {"slice",
       slice,
       {integer("dim").or_else(Index{0}), integer("start").or_else(Index{0}), integer("stop")}},
      {"expand", expand, {target}},
      {"stop_gradient", stop_gradient},
      {"reshard", reshard, {nested("to").required()}},
  };
}

}  // namespace weft::nn
