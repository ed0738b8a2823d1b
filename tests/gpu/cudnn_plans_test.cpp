// Has the real cuDNN plan and compile Weft's graphs for an A100 and an H100. It can do so without a
// GPU if it is given a description of one in place of a handle, which the wrappers below arrange.
// With the toolkit's stub of the driver, it fails only when it comes to load a compiled kernel.

#include <cudnn_graph.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <optional>

#include "weft/kernels/backend.hpp"
#include "weft/kernels/cuda/cudnn.hpp"
#include "weft/kernels/cuda/runtime.hpp"

namespace weft::kernels {
namespace {

std::string describe_gpu(int capability) {
  const bool hopper = capability == 90;
  return fmt::format(
      R"({{"deviceName": "{}", "deviceVer": {}, "multiProcessorCount": {},
      "maxSharedMemoryPerBlockOptin": {}, "maxGridSize": [2147483647, 65535, 65535],
      "maxBlockSize": [1024, 1024, 64], "regsPerBlock": 65536, "warpSize": 32,
      "maxSharedMemoryPerBlock": 49152, "reservedSharedMemoryPerBlock": 1024,
      "maxRegistersPerSM": 65536, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024,
      "maxThreadsPerSM": 2048, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
      "totalGlobalMem": 80000000000, "smClockRateKHz": 1410000, "memClockRateKHz": 1593000,
      "l2CacheSize": 41943040, "cudaDeviceId": 0, "driverVer": {}}})",
      hopper ? "H100" : "A100", 10 * capability, hopper ? 132 : 108, hopper ? 232448 : 166912,
      CUDART_VERSION);
}

// The parameter is the compute capability.
class CudnnPlans : public testing::TestWithParam<int> {
 public:
  static std::optional<cuda::Descriptor>& gpu() {
    static std::optional<cuda::Descriptor> description;
    return description;
  }

 protected:
  void SetUp() override {
    const std::string json = describe_gpu(GetParam());
    gpu().emplace(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    gpu()
        ->set_array(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR, length(json) + 1,
                    json.c_str(), 0)
        .finalize();
    if (gpu()->refused()) GTEST_SKIP() << "this cuDNN describes a GPU in another form";
  }

  void TearDown() override { gpu().reset(); }

  template <class Make>
  static void expect_an_engine(const Make& make) {
    try {
      EXPECT_NE(make(), nullptr);
    } catch (const Error& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER"));
    }
  }
};
INSTANTIATE_TEST_SUITE_P(Gpus, CudnnPlans, testing::Values(80, 90));

TEST_P(CudnnPlans, HaveBothPassesOfAttention) {
  for (const bool causal : {true, false}) {
    const Index time = causal ? 1024 : 70;
    const TensorSpec q = TensorSpec::whole({8, time, 3, causal ? 1 : 4, 64}, DType::bf16);
    const TensorSpec k = TensorSpec::whole({8, time, 3, 64}, DType::bf16);
    for (const char* kernel : {"attention", "attention_grad"}) {
      SCOPED_TRACE(kernel + to_string(q.shape));
      const AttentionProblem problem({kernel, {{"causal", causal}, {"p", 0.0}}, {q, k, k, q}});
      expect_an_engine([&] { return gpu::make_library_attention(problem); });
    }
  }
}

TEST_P(CudnnPlans, HaveEachPassOfAConvolutionInEachPrecision) {
  using Pass = Convolution::Pass;
  const WindowDim side{.field = 56, .result = 56, .kernel = 3, .before = 1};
  for (const DType dtype : {DType::f32, DType::bf16, DType::f64}) {
    for (const Pass pass : {Pass::forward, Pass::grad_input, Pass::grad_weight}) {
      SCOPED_TRACE(fmt::format("{} pass {}", to_string(dtype), static_cast<int>(pass)));
      const Convolution conv{pass, {32, 2, {WindowDim{}, side, side}}, 64, 64, 1, dtype};
      expect_an_engine([&] { return gpu::make_library_convolution(conv, false); });
    }
  }
}

}  // namespace

std::string describe_backend() { return "cuDNN without a GPU"; }

int cuda::compute_capability() { return CudnnPlans::GetParam(); }

}  // namespace weft::kernels

extern "C" {

cudnnStatus_t __wrap_cudnnCreate(cudnnHandle_t* handle) {
  *handle = nullptr;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t __wrap_cudnnSetStream(cudnnHandle_t /*handle*/, cudaStream_t /*stream*/) {
  return CUDNN_STATUS_SUCCESS;
}

decltype(cudnnBackendSetAttribute) __real_cudnnBackendSetAttribute;

cudnnStatus_t __wrap_cudnnBackendSetAttribute(void* descriptor, cudnnBackendAttributeName_t name,
                                              cudnnBackendAttributeType_t type, std::int64_t count,
                                              const void* values) {
  const auto name_the_gpu = [&](cudnnBackendAttributeName_t attribute) {
    void* const gpu = weft::kernels::CudnnPlans::gpu()->get();
    return __real_cudnnBackendSetAttribute(descriptor, attribute, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1,
                                           &gpu);
  };
  if (name == CUDNN_ATTR_OPERATIONGRAPH_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (name == CUDNN_ATTR_EXECUTION_PLAN_HANDLE) {
    return name_the_gpu(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  }
  if (name == CUDNN_ATTR_ENGINEHEUR_MODE) name_the_gpu(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  return __real_cudnnBackendSetAttribute(descriptor, name, type, count, values);
}
}
