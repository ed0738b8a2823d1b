#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/ir/builder.hpp"
#include "weft/ir/call.hpp"

// The primitive ops, as functions that add a node. Dims are never negative here. Operands that do
// not fit throw InputError. The float operands of one op have one dtype.
//
// "Kernel:" gives the contract of the op's own kernel. Its tensors are row-major unless stated,
// and all indices are global ones: local index plus TensorSpec::offset.

namespace weft {

// These broadcast as in NumPy.
Val operator+(Val a, Val b);
Val operator-(Val a, Val b);
Val operator*(Val a, Val b);
Val operator/(Val a, Val b);
Val operator+(Val a, double b);
Val operator-(Val a, double b);
Val operator*(Val a, double b);
Val operator/(Val a, double b);
Val operator-(double a, Val b);
Val operator/(double a, Val b);
Val operator-(Val a);

}  // namespace weft

namespace weft::ops {

// ---- Sources

// Fed before each step. Dim 0 is the batch; one with no dims is a scalar such as the learning rate.
// The node has the attribute `name`, and the value is entered in the graph's names.
Val input(Builder& builder, const std::string& name, const Shape& shape, DType dtype);

enum class StateKind : std::uint8_t { parameter, buffer, optimizer };

struct Init {
  enum class Kind : std::uint8_t { constant, uniform, normal };
  Kind kind = Kind::constant;
  double value = 0;  // the constant, the bound a of (-a, a), or the standard deviation
};

// Persists between steps, and changes through Graph::updates. Named like an input.
// Kernel "random" {distribution: "uniform" | "normal", value, name}: initial values, a function
// of the seed, the name and the global row-major index alone, computed in f64 and then rounded.
Val state(Builder& builder, const std::string& name, StateKind kind, const Shape& shape,
          DType dtype, Init init);
StateKind state_kind(const Node& node);

Val constant(Builder& builder, double value, DType dtype, const Shape& shape = {});
// 0, 1, ..., count - 1. Kernel "iota".
Val iota(Builder& builder, Index count, DType dtype);

// ---- Element-wise

// Any function of a map but `constant` and `copy`. Comparisons give 1 or 0 in the operands' dtype.
Val apply(Fn fn, const std::vector<Val>& operands);
// A constant with no dims and the dtype of `like`.
Val scalar(Val like, double value);
Val where(Val condition, Val yes, double no);
Val at_least(Val x, double bound);
Val softmax(Val x, int dim);
Val cast(Val x, DType dtype);  // returns x if it has it; an integer must be exact
Val stop_gradient(Val x);
// The identity, in a layout that the user chose.
Val reshard(Val x, Pin pin);

// Opens a region (ir/regions.hpp). `holds` is 1 or 0, and the result is 1 where any rank that
// computes it finds 1. The cost model expects the region to do `share` of its work.
Val condition(Val holds, double share);

// Kernel "dropout" {p, name}: x / (1 - p) where kept, else 0, in either memory order. The mask is
// a function of the seed, the step, the name and the global row-major index. 0 < p <= 1.
Val dropout(Val x, double p, const std::string& name);

// ---- Reductions

Val sum(Val x, const Shape& dims, bool keep = false);
Val mean(Val x, const Shape& dims, bool keep = false);
Val max(Val x, const Shape& dims, bool keep = false);  // ties share the gradient
Shape all_dims(Val x);
// Sums what was broadcast from `shape`.
Val sum_to(Val x, const Shape& shape);

// Kernel "shard_sum": every row (index of dim 0) of the result is the sum of the rows that are
// worked on together: those of one micro-batch, and without `across_ranks` of one rank as well.
// Only this op and `parts` have results that depend on the layout. It serves local batch norm.
Val shard_sum(Val x, bool across_ranks);

// ---- Movement, for any dtype

Val reshape(Val x, const Shape& shape);
Val expand(Val x, const Shape& shape);
Val transpose(Val x, const Shape& order);  // dim i of the result is dim order[i] of x
Val slice(Val x, int dim, Index start, Index stop);
Val concat(const std::vector<Val>& parts, int dim);

// ---- Products

// a is [B..., M..., K...] and b is [B..., K..., N...]; a transposed operand has its last two
// groups swapped. The result is [B..., M..., N...].
// Kernel "matmul" {batch_dims, inner_dims, transpose_a, transpose_b}. An optional third input is a
// bias of shape [N...] in the output's dtype. a and b may both be bf16, with an f32 output.
struct Contraction {
  int batch_dims = 0;
  int inner_dims = 1;
  bool transpose_a = false;
  bool transpose_b = false;
};
Val matmul(Val a, Val b, const Contraction& form);

// Kernel "embedding" (ids i32 or i64, table [rows, features]) -> [ids..., features]; an id outside
// the rows of this shard gives zeros. Kernel "embedding_grad" (ids, dy) -> table's shard.
Val embedding(Val ids, Val table);

// ---- Sliding windows over dims 2 and up of [batch, channels, ...]
//
// Kernels take the attributes {kernel, stride, padding, dilation}, with one entry for each of 1 to
// 3 dims. Fields (x, dx) and results (y, dy, choice) are channels-last. Position o of y covers x
// at o * stride - padding + j * dilation. A shard of the output comes with every element that it
// needs of the inputs and perhaps a few more; whatever lies outside the shards given is padding.

struct Windows {
  Shape kernel;
  Shape stride;
  Shape padding;
  Shape dilation;
};

// weight is [out, in / groups, kernel...]. A kernel finds its local groups from the channels.
// Kernels "conv" (x, weight) -> y, "conv_grad_input" (dy, weight) -> dx and "conv_grad_weight"
// (x, dy) -> dweight. Both inputs may be bf16, with an f32 output.
Val conv(Val x, Val weight, const Windows& windows);
// The adjoint of a convolution with `weight` of a field of shape `field`.
Val conv_transpose(Val y, Val weight, const Windows& windows, const Shape& field);
// Kernel "max_pool" (x) -> (y, choice i32): the first largest element (or a NaN) and its row-major
// place in the window. Kernel "max_pool_grad" (dy, choice) -> dx.
Val max_pool(Val x, const Windows& windows);
// Kernels "sum_pool" (x) -> y and its adjoint "sum_pool_grad" (dy) -> dx, which also upsamples.
Val sum_pool(Val x, const Windows& windows);
Val sum_pool_transpose(Val y, const Windows& windows, const Shape& field);

// ---- Fused ops

// Layer norm (`center`) or RMS norm over the last dim; `bias` may be null.
// Kernel "norm" {eps, center} (x, weight[, bias]) -> (y, mean, rstd); the last two are [..., 1],
// and mean is 0 without `center`. Kernel "norm_grad" {center} (dy, x, weight, mean, rstd) -> dx.
Val norm(Val x, Val weight, Val bias, double eps, bool center);

// Kernel "rope" {base, inverse}: x is [batch, time, ..., d]. Elements i and i + d / 2 turn by the
// angle time * base^(-2 i / d), or back by it.
Val rope(Val x, double base);

// softmax(q k^T / sqrt(d)) v. q and the result are [batch, time, groups, heads of a group, d];
// k and v are [batch, time, groups, d]. Time and d are never split.
// Kernel "attention" {causal, p, name} (q, k, v) -> (y, lse [batch, groups, heads, time]), where
// lse is the log of a row's sum of exponentials. Dropout with probability p (0 for none) acts on
// the weights, by the seed, step, name and global (batch, group, head, row, column).
// Kernel "attention_grad", same attributes, (q, k, v, dy, y, lse) -> (dq, dk, dv).
// q, k, v and dy may all be bf16, while the rest is f32.
// Both may take `lengths` [batch] as one more input, which hides all but the first of a sample's
// keys from its length on.
Val attention(Val q, Val k, Val v, bool causal, double dropout, const std::string& name,
              Val lengths = {});

}  // namespace weft::ops
