#pragma once

#include <memory>

#include "weft/comm/network.hpp"

// NCCL's maximum of a number and NaN is the number, which would hide a NaN that one rank would
// report. So a sum of marks, NaN for a NaN and otherwise 0, travels beside the maximum.
namespace weft::fabric {

bool drops_nan(const Collective& collective);

// `sum` is a transfer of the same collective as `maximum`, but for its combiner.
std::unique_ptr<comm::Transfer> keeping_nan(const Collective& collective, int rank,
                                            std::unique_ptr<comm::Transfer> maximum,
                                            std::unique_ptr<comm::Transfer> sum);

}  // namespace weft::fabric
