#pragma once

#include <vector>

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"
#include "weft/ops/emit.hpp"

// What the files that define ops share.
namespace weft::ops {

void add_sources(OpTable& table);
void add_elementwise(OpTable& table);
void add_reductions(OpTable& table);
void add_movement(OpTable& table);
void add_reshape(OpTable& table);
void add_matmul(OpTable& table);
void add_embedding(OpTable& table);
void add_convolution(OpTable& table);
void add_pooling(OpTable& table);
void add_norm(OpTable& table);
void add_attention(OpTable& table);
void add_recurrent(OpTable& table);
void add_ctc(OpTable& table);
void add_crf(OpTable& table);
void add_sparse(OpTable& table);
void add_compression(OpTable& table);

std::vector<Type> like_first(const Signature& op);

// No factor: every dim is whole.
Rule whole_rule(const Signature& op);
// One factor for each dim of the first result. Operands and other results line up with its last
// dims, and take no part in those where their extent differs.
Rule broadcast_rule(const Signature& op);
// The same, with one dim of the first result (counted from the end if negative) kept whole.
Rule rule_keeping(const Signature& op, int whole_dim);

// The batch is the one factor. It is dim 0 of every result, and of every operand but the `shared`
// ones. Splits of the first operand's other dims move to it.
Rule rule_by_sample(const Signature& op, const std::vector<int>& shared = {});

// Throws unless the operands have these shapes.
void expect_shapes(const Signature& op, const std::vector<Shape>& shapes);

// Throws unless all operands from `first` on are floats of one dtype.
void expect_floats(const Signature& op, int first = 0);

// The derivative of an op that only backward passes use. It throws: a missing derivative would
// silently count as zero.
void not_differentiable(Derivative& derivative);
InputError no_derivative(const Graph& graph, const Node& node);

// Makes the call a map of `fn` over its inputs.
void lower_to_map(Call& call, Fn fn, double value = 0);

}  // namespace weft::ops
