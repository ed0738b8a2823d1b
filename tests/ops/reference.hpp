#pragma once

#include <functional>
#include <string>

#include "weft/ops/emit.hpp"
#include "weft/sweep/tensor.hpp"

// What the ops compute, as plain loops in f64 that share no code with the kernels.

namespace weft::sweep {

// One element of the result, from the whole operands.
using Reference = std::function<double(const Tensors& in, const Shape& at)>;

double function_value(Fn fn, double a, double b, double c);

namespace reference {

Reference function(Fn fn);
Reference reduction(const Shape& dims, bool keep, Combiner combiner);
Reference reshape(const Shape& shape);
Reference transpose(const Shape& order);
// The operands one after the other along `dim`, from `start` on, and zeros around them.
Reference laid_along(int dim, Index start);
Reference matmul(const ops::Contraction& form);
double embedding(const Tensors& in, const Shape& at);
double embedding_grad(const Tensors& in, const Shape& at);
Reference dropout(double p, const std::string& name);
Reference initial(const Shape& shape, ops::Init init, const std::string& name);
Reference norm(double eps, bool center);
Reference rope(double base);
Reference attention(bool causal);

Reference conv(const ops::Windows& windows);
Reference conv_transpose(const ops::Windows& windows, Index groups);
Reference conv_grad_weight(const ops::Windows& windows, Index groups);
Reference pool(const ops::Windows& windows, Combiner combiner);
Reference sum_pool_transpose(const ops::Windows& windows);

}  // namespace reference
}  // namespace weft::sweep
