#pragma once

#include <memory>

#include "weft/kernels/kernel.hpp"

// Each of these takes f32 or f64 tensors. It may decline bf16 ones by returning null.

namespace weft::kernels::cpu {

using KernelFactory = std::unique_ptr<Kernel> (*)(const Call&);

std::unique_ptr<Kernel> make_matmul(const Call& call);
std::unique_ptr<Kernel> make_convolution(const Call& call);
std::unique_ptr<Kernel> make_pooling(const Call& call);
std::unique_ptr<Kernel> make_attention(const Call& call);
std::unique_ptr<Kernel> make_recurrent(const Call& call);

// oneDNN generates code for the CPU that it runs on, which may have more than this was built for.
bool library_has_more_instructions();
// Whether PairedBf16 is the fastest arithmetic that this CPU has for bf16.
bool multiplies_pairs();

// Runs the f32 kernel of `factory` on copies of the call's bf16 tensors.
std::unique_ptr<Kernel> make_widened(const Call& call, KernelFactory factory);

}  // namespace weft::kernels::cpu
