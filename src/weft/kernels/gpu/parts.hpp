#pragma once

#include <compare>
#include <cstdint>
#include <memory>

#include "weft/kernels/kernel.hpp"
#include "weft/kernels/problems.hpp"

// The pieces that the GPU's products, convolutions and attention are put together from.

namespace weft::kernels::gpu {

// Tensors start at multiples of this many bytes, which wide loads and NVIDIA's libraries need.
constexpr int kTensorAlignment = 16;

// c = scale a b + bias, or with `accumulate` c += scale a b, for each of `batch` matrices.
// Its kernels take (a, b[, bias]) -> c.
struct Gemm {
  // Row-major. Strides are in elements, and are those of the matrix as it is stored.
  struct Matrix {
    Index row_stride = 0;
    Index batch_stride = 0;
    bool transposed = false;

    auto operator<=>(const Matrix&) const = default;
  };

  Index batch = 1, m = 1, n = 1, k = 1;
  Matrix a, b, c;
  DType operands = DType::f32;
  DType result = DType::f32;  // also of the bias
  double scale = 1;
  bool bias = false;
  bool accumulate = false;
  bool tf32 = false;

  auto operator<=>(const Gemm&) const = default;
};

// ---- From the vendor's libraries. Each is null if they refuse the problem.

std::unique_ptr<Kernel> make_library_gemm(const Gemm& gemm);
// The padding is the same on both sides, and the weight is channels-last like the rest.
std::unique_ptr<Kernel> make_library_convolution(const Convolution& conv, bool tf32);
// Without dropout. Takes the tensors of the call, but all of them except lse in bf16.
std::unique_ptr<Kernel> make_library_attention(const AttentionProblem& problem);

// ---- Kokkos kernels, which take any sizes

std::unique_ptr<Kernel> make_plain_gemm(const Gemm& gemm);
// For the weight's gradient, it writes `parts` partial sums in f64, one after the other.
std::unique_ptr<Kernel> make_plain_convolution(const Convolution& conv, Index parts);
std::unique_ptr<Kernel> make_pooling(const Call& call);
// Copies a block from its one input. The dtypes have one size, or are bf16 and f32.
std::unique_ptr<Kernel> make_block_copy(const StridedCopy& copy, DType from, DType to);

// Queues one store. A copy from the host would need memory that stays put until it is done.
void write_word(std::uint64_t* device, std::uint64_t word);

// The scores of some times of all samples and heads: [batch, groups, times, heads, keys].
struct ScoreBlock {
  Range times;
  Index keys = 0;  // those that any of the times may see
  Index row_stride = 0;
};

// Forward, () -> (scores, lse): turns scores into weights, with dropout.
// Backward, (dy, y, lse) -> (scores, dscores): does the same, and turns the gradient of the weights
// into that of the scores. dy is [batch, groups, time, heads, d], in the dtype of y.
// The lengths, if the problem has them, are the last input of both.
std::unique_ptr<Kernel> make_softmax(const AttentionProblem& problem, const ScoreBlock& block);

// One step of a recurrence, for all samples. Its inputs are the call's. Its outputs are the call's,
// and then three rows for each sample: of gates, of the state, and of a second value that is
// carried. Forward, the gates come in as the state's product. Backward they leave as its gradient,
// and the state is the gradient that the step after passed back.
std::unique_ptr<Kernel> make_cell(const Recurrence& problem, Index step);

// ---- The best that is on offer

std::unique_ptr<Kernel> make_gemm(const Gemm& gemm);
std::unique_ptr<Kernel> make_matmul(const Call& call);
std::unique_ptr<Kernel> make_convolution(const Call& call);
std::unique_ptr<Kernel> make_attention(const Call& call);
std::unique_ptr<Kernel> make_recurrent(const Call& call);

// The type of the sums and results of a kernel on such operands.
constexpr DType result_type(DType operands) {
  return operands == DType::f64 ? DType::f64 : DType::f32;
}

}  // namespace weft::kernels::gpu
