#pragma once

#include <memory>
#include <string>

#include "weft/kernels/kernel.hpp"

// The kernels that come from a vendor's library: matrix products, convolution, pooling,
// attention and recurrences. One back end is linked into a program.

namespace weft::kernels {

// Throws Error for a kernel that the back end does not have.
std::unique_ptr<Kernel> make_backend_kernel(const Call& call);

// Called by Device, before any kernel is made.
void set_backend_threads(int threads);

// How many lanes the kernels of portable/ give one sample or row.
int team_lanes();
std::string describe_backend();  // "oneDNN 2.6.3"
// Whether products of bf16 operands are faster than those of f32 ones.
bool has_fast_bf16();

}  // namespace weft::kernels
