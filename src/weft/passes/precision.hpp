#pragma once

#include "weft/partition/program.hpp"

namespace weft {

// Rounds the operands of matrix products, convolutions and attention to bf16. Their results, all
// other arithmetic, every reduction between ranks and the weights themselves stay in f32, so the
// layout has no say in what is rounded.
void use_bf16(Program& program);

}  // namespace weft
