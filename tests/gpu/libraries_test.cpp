// That cuBLASLt and cuDNN take what models need. A fallback would give the same values, slowly.

#include "cpu/harness.hpp"
#include "weft/kernels/gpu/parts.hpp"

namespace weft::kernels {
namespace {

class Libraries : public KernelTest {};
WEFT_TEST_EACH_DTYPE(Libraries);

TEST_P(Libraries, TakeTheProductsOfALinearLayer) {
  for (const auto& [a, b] : {std::pair{false, false}, {false, true}, {true, false}}) {
    const gpu::Gemm gemm{.m = 512,
                         .n = 512,
                         .k = 512,
                         .a = {512, 0, a},
                         .b = {512, 0, b},
                         .c = {512},
                         .operands = GetParam(),
                         .result = result_type(),
                         .bias = GetParam() != DType::f64};
    EXPECT_NE(gpu::make_library_gemm(gemm), nullptr);
  }
}

TEST_P(Libraries, TakeEachPassOfACommonConvolution) {
  using Pass = Convolution::Pass;
  const WindowDim side{.field = 56, .result = 56, .kernel = 3, .before = 1};
  for (const Pass pass : {Pass::forward, Pass::grad_input, Pass::grad_weight}) {
    // bf16 operands may go through TF32.
    const Convolution conv{pass, {32, 2, {WindowDim{}, side, side}}, 64, 64, 1, result_type()};
    if (GetParam() == DType::f64 && pass != Pass::forward) continue;
    EXPECT_NE(gpu::make_library_convolution(conv, GetParam() == DType::bf16), nullptr);
  }
}

class FusedAttention : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(Kernels, FusedAttention, testing::Values(DType::bf16));

TEST_P(FusedAttention, TakesBothPassesWithSharedKeysOrWithout) {
  for (const Index heads : {1, 4}) {
    const TensorSpec q = TensorSpec::whole({2, 1024, 3, heads, 64}, DType::bf16);
    const TensorSpec k = TensorSpec::whole({2, 1024, 3, 64}, DType::bf16);
    for (const char* kernel : {"attention", "attention_grad"}) {
      const AttentionProblem problem({kernel, {{"causal", true}, {"p", 0.0}}, {q, k, k, q}});
      EXPECT_NE(gpu::make_library_attention(problem), nullptr) << kernel;
    }
  }
}

class Tf32 : public KernelTest {};
INSTANTIATE_TEST_SUITE_P(Kernels, Tf32, testing::Values(DType::f32));

// 1 + 2^-12 is 1 in TF32, and sums of 64 of either are exact in f32.
TEST_P(Tf32, IsUsedOnlyWhereItIsAllowed) {
  constexpr double kOperand = 1 + 0x1p-12;
  const auto constant = [](const Shape& shape, bool channels_last, double value) {
    TensorSpec spec = TensorSpec::whole(shape, DType::f32);
    spec.channels_last = channels_last;
    Array array(spec);
    array.values.assign(array.values.size(), value);
    return array;
  };
  for (const bool tf32 : {false, true}) {
    const double sum = 64 * (tf32 ? 1 : kOperand);
    check("matmul", {{"batch_dims", Index{0}}, {"inner_dims", Index{1}}, {"tf32", tf32}},
          {constant({512, 64}, false, kOperand), constant({64, 256}, false, 1)},
          {constant({512, 256}, false, sum)});
    const Shape one{1, 1};
    check("conv",
          {{"kernel", one},
           {"stride", one},
           {"padding", Shape{0, 0}},
           {"dilation", one},
           {"tf32", tf32}},
          {constant({4, 64, 16, 16}, true, kOperand), constant({64, 64, 1, 1}, false, 1)},
          {constant({4, 64, 16, 16}, true, sum)});
  }
}

}  // namespace
}  // namespace weft::kernels
