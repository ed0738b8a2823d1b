#pragma once

#include <vector>

#include "weft/base/shape.hpp"

namespace weft::inference {

// Draws a class from the softmax of logits / temperature, among the `top_k` largest (0 for all).
// `uniform` lies in (0, 1). At temperature 0 this is the first of the largest.
int sample(const std::vector<double>& logits, double temperature, Index top_k, double uniform);

}  // namespace weft::inference
