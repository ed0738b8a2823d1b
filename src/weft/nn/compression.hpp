#pragma once

#include "weft/nn/training.hpp"

namespace weft::nn {

// State of shape [workers, parameter...], whose rows add up to what one worker would hold.
inline constexpr const char* kResidual = ":residual";
inline constexpr const char* kMomentumBuffer = ":momentum_buffer";

struct Exchange {
  Val places;  // what the workers send, for ops::add_at
  Val values;
  std::vector<std::pair<Val, Val>> updates;  // each worker's state, and its new value
};

// Deep gradient compression (Lin et al., 2018) of a gradient that is given as ops::parts. A worker
// adds its part to its residual, and sends the largest elements of that. SGD's momentum must come
// before the residual, or a delayed element would lose it; it is cleared where an element is sent.
Exchange exchange_largest(Val parts, const std::string& parameter,
                          const OptimizerSettings& optimizer, const Compression& compression);

}  // namespace weft::nn
