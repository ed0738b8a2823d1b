// Links the whole CUDA back end with NVIDIA's own libraries, and runs with every GPU hidden.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "weft/base/error.hpp"
#include "weft/kernels/backend.hpp"
#include "weft/kernels/device.hpp"

namespace weft::kernels {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::ThrowsMessage;

TEST(WithoutAGpu, TheDeviceSaysWhatIsMissing) {
  ASSERT_TRUE(on_gpu());
  EXPECT_THAT([] { const Device device; },
              ThrowsMessage<Error>(AllOf(HasSubstr("needs an NVIDIA GPU, and finds none"),
                                         HasSubstr("CUDA_VISIBLE_DEVICES is '-1'"))));
}

TEST(WithoutAGpu, TheLibrariesGiveTheirVersions) {
  EXPECT_THAT(describe_backend(), ContainsRegex("^cuBLASLt 1[2-9]\\.[0-9.]+, cuDNN (9|1[0-9])\\."));
}

TEST(WithoutAGpu, AKernelIsAnErrorAndNotAFallback) {
  const TensorSpec square = TensorSpec::whole({8, 8}, DType::f32);
  const Call call{
      "matmul", {{"batch_dims", Index{0}}, {"inner_dims", Index{1}}}, {square, square}, {square}};
  EXPECT_THAT([&] { make_kernel(call); }, ThrowsMessage<Error>(HasSubstr("cublasLt")));
}

}  // namespace
}  // namespace weft::kernels
