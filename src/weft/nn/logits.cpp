#include "weft/nn/logits.hpp"

#include <fmt/core.h>

#include <limits>

#include "weft/base/error.hpp"
#include "weft/nn/field.hpp"
#include "weft/ops/emit.hpp"

namespace weft::nn {

Val shifted_logits(Val logits) {
  const double lowest = logits.dtype() == DType::f64 ? std::numeric_limits<double>::lowest()
                                                     : std::numeric_limits<float>::lowest();
  return logits -
         ops::at_least(ops::max(ops::stop_gradient(logits), {logits.ndim() - 1}, true), lowest);
}

Val log_softmax(Val logits) {
  const Val shifted = shifted_logits(logits);
  const Val mass = ops::sum(ops::apply(Fn::exp, {shifted}), {logits.ndim() - 1}, true);
  return shifted - ops::apply(Fn::log, {mass});
}

Val first_largest(Val x) {
  const Shape last{x.ndim() - 1};
  const Val fixed = ops::stop_gradient(x);
  const Val best = ops::apply(Fn::equal, {fixed, ops::max(fixed, last, true)});
  // The first of the largest has the largest negated number.
  const Val negated = -ops::iota(*x.builder, x.extent(-1), x.dtype());
  return -ops::max(ops::where(best, negated, -kInfinity), last);
}

void check_classes(Val x, Index classes) {
  if (x.dtype() != DType::f64 && classes > Index{1} << 24) {
    throw InputError(
        fmt::format("{} classes are more than 2^24, and need 'precision: f64'", classes));
  }
}

}  // namespace weft::nn
