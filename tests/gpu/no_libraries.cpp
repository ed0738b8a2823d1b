// Libraries that refuse everything, which leaves all work to the GPU's own kernels.

#include "weft/kernels/backend.hpp"
#include "weft/kernels/gpu/parts.hpp"

namespace weft::kernels {

std::string describe_backend() { return "no libraries"; }

bool has_fast_bf16() { return false; }

std::unique_ptr<Kernel> gpu::make_library_gemm(const Gemm& /*gemm*/) { return nullptr; }

std::unique_ptr<Kernel> gpu::make_library_convolution(const Convolution& /*conv*/, bool /*tf32*/) {
  return nullptr;
}

std::unique_ptr<Kernel> gpu::make_library_attention(const AttentionProblem& /*problem*/) {
  return nullptr;
}

}  // namespace weft::kernels
