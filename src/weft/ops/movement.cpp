// Ops that copy elements to other places.

#include <fmt/core.h>

#include "weft/ops/define.hpp"
#include "weft/ops/lower.hpp"

namespace weft::ops {
namespace {

int checked_dim(const Signature& op) {
  const Index dim = op.attrs.integer("dim");
  if (dim < 0 || dim >= op.inputs[0].ndim()) {
    throw InputError(fmt::format("shape {} has no dim {}", to_string(op.inputs[0].shape), dim));
  }
  return static_cast<int>(dim);
}

Rule rule_along_dim(const Signature& op) { return rule_keeping(op, checked_dim(op)); }

// Copies `shape` from index `from` of an input to index `to` of the output, along the op's dim.
StridedCopy copy_along(const Call& call, int input, const Shape& shape, Index from, Index to) {
  const Index dim = call.attrs.integer("dim");
  const Shape from_strides = call.inputs[input].strides();
  const Shape to_strides = call.outputs[0].strides();
  return {input, shape, from * from_strides[dim], from_strides, to * to_strides[dim], to_strides};
}

std::vector<Type> infer_expand(const Signature& op) {
  const Type& x = op.inputs[0];
  const Shape& shape = op.attrs.list("shape");
  const int lead = length(shape) - x.ndim();
  bool fits = lead >= 0;
  for (int d = 0; fits && d < x.ndim(); ++d)
    fits = x.shape[d] == 1 || x.shape[d] == shape[lead + d];
  if (!fits) {
    throw InputError(fmt::format("cannot expand {} to {}", to_string(x.shape), to_string(shape)));
  }
  return {{shape, x.dtype}};
}

void lower_expand(Call& call) {
  if (is_float(call.inputs[0].dtype)) {
    lower_to_map(call, Fn::copy);
    return;
  }
  const TensorSpec& x = call.inputs[0];
  const TensorSpec& y = call.outputs[0];
  Shape strides = x.strides();
  for (std::size_t d = 0; d < strides.size(); ++d) strides[d] *= x.shape[d] == 1 ? 0 : 1;
  strides.insert(strides.begin(), y.shape.size() - strides.size(), 0);
  call.kernel = "copy";
  call.copies = {{.shape = y.shape, .from_strides = strides, .to_strides = y.strides()}};
}

OpDef expand_op() {
  return {.name = "expand",
          .infer = infer_expand,
          .rule = broadcast_rule,
          .derivative = [](Derivative& d) { d.results[0] = sum_to(d.grad, d.inputs[0].shape()); },
          .lower = lower_expand,
          .linearity = Linearity::moves};
}

std::vector<Type> infer_transpose(const Signature& op) {
  const Type& x = op.inputs[0];
  const Shape& order = op.attrs.list("order");
  bool permutes = length(order) == x.ndim();
  for (int d = 0; d < x.ndim(); ++d) permutes = permutes && contains(order, d);
  if (!permutes) {
    throw InputError(fmt::format("order {} does not name each dim of {} once", to_string(order),
                                 to_string(x.shape)));
  }
  Type type{.dtype = x.dtype};
  for (const Index dim : order) type.shape.push_back(x.shape[dim]);
  return {type};
}

OpDef transpose_op() {
  return {.name = "transpose",
          .infer = infer_transpose,
          .rule =
              [](const Signature& op) {
                Rule rule = broadcast_rule({op.outputs, op.outputs, op.attrs});
                const Shape& order = op.attrs.list("order");
                for (int d = 0; d < length(order); ++d) rule.inputs[0][order[d]].factor = d;
                return rule;
              },
          .derivative =
              [](Derivative& d) {
                const Shape& order = d.attrs.list("order");
                Shape inverse(order.size());
                for (int dim = 0; dim < length(order); ++dim) inverse[order[dim]] = dim;
                d.results[0] = transpose(d.grad, inverse);
              },
          .lower =
              [](Call& call) {
                const Shape strides = call.inputs[0].strides();
                StridedCopy copy{.shape = call.outputs[0].shape,
                                 .to_strides = call.outputs[0].strides()};
                for (const Index d : call.attrs.list("order"))
                  copy.from_strides.push_back(strides[d]);
                call.kernel = "copy";
                call.copies = {copy};
              },
          .linearity = Linearity::moves};
}

OpDef slice_op() {
  return {
      .name = "slice",
      .infer =
          [](const Signature& op) {
            Type type = op.inputs[0];
            Index& extent = type.shape[checked_dim(op)];
            const Index start = op.attrs.integer("start");
            const Index stop = op.attrs.integer("stop");
            if (start < 0 || stop > extent || start >= stop) {
              throw InputError(fmt::format("{}:{} is no part of a dim of {}", start, stop, extent));
            }
            extent = stop - start;
            return std::vector{type};
          },
      .rule = rule_along_dim,
      .derivative =
          [](Derivative& d) {
            const Index extent = d.inputs[0].shape()[d.attrs.integer("dim")];
            d.results[0] = d.grad.builder->emit("pad", {d.grad}, d.attrs.set("extent", extent));
          },
      .lower =
          [](Call& call) {
            call.kernel = "copy";
            call.copies = {
                copy_along(call, 0, call.outputs[0].shape, call.attrs.integer("start"), 0)};
          },
      .linearity = Linearity::moves};
}

// The adjoint of a slice: its operand at start:stop of a dim of `extent`, and zeros around it.
OpDef pad_op() {
  return {
      .name = "pad",
      .infer =
          [](const Signature& op) {
            Type type = op.inputs[0];
            type.shape[checked_dim(op)] = op.attrs.integer("extent");
            return std::vector{type};
          },
      .rule = rule_along_dim,
      .derivative =
          [](Derivative& d) { d.results[0] = d.grad.builder->emit("slice", {d.grad}, d.attrs); },
      .lower =
          [](Call& call) {
            call.kernel = "copy";
            call.copies = {
                copy_along(call, 0, call.inputs[0].shape, 0, call.attrs.integer("start"))};
            call.attrs.set("clear", true);
          },
      .linearity = Linearity::first};
}

std::vector<Type> infer_concat(const Signature& op) {
  const int dim = checked_dim(op);
  Type type = op.inputs[0];
  for (int i = 1; i < length(op.inputs); ++i) {
    const Type& part = op.inputs[i];
    Shape expected = type.shape;
    if (part.ndim() == type.ndim()) expected[dim] = part.shape[dim];
    if (part.shape != expected || part.dtype != type.dtype) {
      throw InputError(fmt::format("cannot join {} and {} on dim {}", to_string(op.inputs[0]),
                                   to_string(part), dim));
    }
    type.shape[dim] += part.shape[dim];
    type.channels_last |= part.channels_last;
  }
  return {type};
}

void derive_concat(Derivative& d) {
  const int dim = static_cast<int>(d.attrs.integer("dim"));
  Index start = 0;
  for (int i = 0; i < length(d.inputs); ++i) {
    const Index stop = start + d.inputs[i].extent(dim);
    if (d.wanted[i]) d.results[i] = slice(d.grad, dim, start, stop);
    start = stop;
  }
}

void lower_concat(Call& call) {
  call.kernel = "copy";
  Index start = 0;
  for (int i = 0; i < length(call.inputs); ++i) {
    call.copies.push_back(copy_along(call, i, call.inputs[i].shape, 0, start));
    start += call.inputs[i].shape[call.attrs.integer("dim")];
  }
}

}  // namespace

void add_movement(OpTable& table) {
  table.add(expand_op());
  table.add(transpose_op());
  table.add(slice_op());
  table.add(pad_op());
  table.add({.name = "concat",
             .infer = infer_concat,
             .rule = rule_along_dim,
             .derivative = derive_concat,
             .lower = lower_concat,
             .linearity = Linearity::jointly});
}

Val expand(Val x, const Shape& shape) { return x.builder->emit("expand", {x}, {{"shape", shape}}); }

Val transpose(Val x, const Shape& order) {
  return x.builder->emit("transpose", {x}, {{"order", order}});
}

Val slice(Val x, int dim, Index start, Index stop) {
  return x.builder->emit("slice", {x}, {{"dim", Index{dim}}, {"start", start}, {"stop", stop}});
}

Val concat(const std::vector<Val>& parts, int dim) {
  return parts.at(0).builder->emit("concat", parts, {{"dim", Index{dim}}});
}

}  // namespace weft::ops
