#pragma once

#include "weft/ir/builder.hpp"

// What the layers that score or choose among classes share.
namespace weft::nn {

// Along the last dim: the logarithm of the softmax, and as a float the place of the first maximum.
Val log_softmax(Val logits);
Val first_largest(Val x);

// Shifts each row so that its largest logit is 0. A row that is all -infinity stays so.
Val shifted_logits(Val logits);

// Throws InputError unless floats of x's dtype tell apart so many classes.
void check_classes(Val x, Index classes);

}  // namespace weft::nn
