#pragma once

#include "weft/ir/call.hpp"
#include "weft/ir/op.hpp"

namespace weft {

// Turns the attributes and local shards of a node into a kernel call with the same inputs and
// outputs. Besides real kernels, the result may name
//   ""      nothing is to be done, as all outputs are empty;
//   "view"  the output is the bytes of the input;
//   "zero"  all outputs are zero, as an input is empty.
// For a `state` node, the call computes the initial values.
Call lower(const OpDef& op, Call call);

// The copy of `box`, in global indices, between two shards that both cover it.
StridedCopy copy_of_box(const Box& box, const TensorSpec& from, const TensorSpec& to);

// Whether the elements of two shards of one shape lie in the same order.
bool same_order(const TensorSpec& a, const TensorSpec& b);

}  // namespace weft
