#pragma once

#include <weft/api/op.hpp>

// "swish" is x * sigmoid(beta * x), and "swish_grad" the kernel of its derivative.
weft::api::Ops swish_ops();
