// cuBLASLt is column-major, and has epilogues only in that order. A row-major matrix is its own
// transpose there, so c = a b is asked for as c^T = b^T a^T: b is the library's A, and a its B.

#include <cublasLt.h>
#include <fmt/core.h>

#include <limits>
#include <map>
#include <utility>

#include "weft/kernels/cuda/runtime.hpp"
#include "weft/kernels/space.hpp"

namespace weft::kernels::cuda {
namespace {

using gpu::Gemm;

// What NVIDIA recommends for Hopper. A kernel plans only what its algorithm needs of it.
constexpr std::uint64_t kMaxWorkspace = std::uint64_t{32} << 20U;

void check(cublasStatus_t status, const char* call) {
  if (status == CUBLAS_STATUS_SUCCESS) return;
  throw Error(fmt::format("{} failed: {}", call, cublasLtGetStatusString(status)));
}

template <class Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

cudaDataType_t type_of(DType dtype) {
  if (dtype == DType::bf16) return CUDA_R_16BF;
  return dtype == DType::f64 ? CUDA_R_64F : CUDA_R_32F;
}

cublasComputeType_t arithmetic_of(const Gemm& gemm) {
  if (gemm.operands == DType::f64) return CUBLAS_COMPUTE_64F;
  return gemm.tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F;
}

// Attributes are given in the very type that the header names, since their size is checked.
template <class T>
void set(cublasLtMatmulDesc_t target, cublasLtMatmulDescAttributes_t name, T value) {
  check(cublasLtMatmulDescSetAttribute(target, name, &value, sizeof(T)),
        "cublasLtMatmulDescSetAttribute");
}

template <class T>
void set(cublasLtMatrixLayout_t target, cublasLtMatrixLayoutAttribute_t name, T value) {
  check(cublasLtMatrixLayoutSetAttribute(target, name, &value, sizeof(T)),
        "cublasLtMatrixLayoutSetAttribute");
}

template <class T>
void set(cublasLtMatmulPreference_t target, cublasLtMatmulPreferenceAttributes_t name, T value) {
  check(cublasLtMatmulPreferenceSetAttribute(target, name, &value, sizeof(T)),
        "cublasLtMatmulPreferenceSetAttribute");
}

// Of a matrix that has `rows` and `columns` in the product.
Owned<cublasLtMatrixLayout_t> layout_of(const Gemm::Matrix& matrix, Index batch, Index rows,
                                        Index columns, DType dtype) {
  if (matrix.transposed) std::swap(rows, columns);
  cublasLtMatrixLayout_t layout = nullptr;
  check(cublasLtMatrixLayoutCreate(&layout, type_of(dtype), static_cast<std::uint64_t>(columns),
                                   static_cast<std::uint64_t>(rows), matrix.row_stride),
        "cublasLtMatrixLayoutCreate");
  Owned<cublasLtMatrixLayout_t> owned(layout, cublasLtMatrixLayoutDestroy);
  if (batch > 1) {
    set(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<std::int32_t>(batch));
    set<std::int64_t>(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
  }
  return owned;
}

Owned<cublasLtMatmulDesc_t> operation_of(const Gemm& gemm) {
  cublasLtMatmulDesc_t operation = nullptr;
  check(cublasLtMatmulDescCreate(&operation, arithmetic_of(gemm),
                                 type_of(gpu::result_type(gemm.operands))),
        "cublasLtMatmulDescCreate");
  Owned<cublasLtMatmulDesc_t> owned(operation, cublasLtMatmulDescDestroy);
  const auto op = [](const Gemm::Matrix& m) { return m.transposed ? CUBLAS_OP_T : CUBLAS_OP_N; };
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSA, op(gemm.b));
  set<std::int32_t>(operation, CUBLASLT_MATMUL_DESC_TRANSB, op(gemm.a));
  if (gemm.bias) {
    set<std::uint32_t>(operation, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    // The heuristics read only the alignment from this pointer.
    set<std::uintptr_t>(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, gpu::kTensorAlignment);
  }
  return owned;
}

Owned<cublasLtMatmulPreference_t> make_preference() {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublasLtMatmulPreferenceCreate(&preference), "cublasLtMatmulPreferenceCreate");
  Owned<cublasLtMatmulPreference_t> owned(preference, cublasLtMatmulPreferenceDestroy);
  set(preference, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMaxWorkspace);
  // The other ways to split a sum round its parts to the type of the output.
  set<std::uint32_t>(preference, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
                     CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE);
  for (const auto matrix :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    set<std::uint32_t>(preference, matrix, gpu::kTensorAlignment);
  }
  return owned;
}

struct Plan {
  explicit Plan(const Gemm& gemm)
      : operation(operation_of(gemm)),
        a(layout_of(gemm.a, gemm.batch, gemm.m, gemm.k, gemm.operands)),
        b(layout_of(gemm.b, gemm.batch, gemm.k, gemm.n, gemm.operands)),
        c(layout_of(gemm.c, gemm.batch, gemm.m, gemm.n, gemm.result)) {}

  Owned<cublasLtMatmulDesc_t> operation;
  Owned<cublasLtMatrixLayout_t> a, b, c;
  cublasLtMatmulHeuristicResult_t choice{};
};

// Layers repeat, so each product is planned once. Nothing is timed, which keeps the choice, and
// with it the bits of the result, the same on every rank and in every run.
class Library {
 public:
  Library() {
    cublasLtHandle_t handle = nullptr;
    check(cublasLtCreate(&handle), "cublasLtCreate");
    handle_.reset(handle);
  }

  cublasLtHandle_t handle() const { return handle_.get(); }

  // Null if there is no algorithm.
  const Plan* plan(const Gemm& gemm) {
    auto found = plans_.find(gemm);
    if (found == plans_.end()) found = plans_.emplace(gemm, search(gemm)).first;
    return found->second.get();
  }

 private:
  std::unique_ptr<Plan> search(const Gemm& gemm) const {
    auto plan = std::make_unique<Plan>(gemm);
    int found = 0;
    const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
        handle(), plan->operation.get(), plan->b.get(), plan->a.get(), plan->c.get(), plan->c.get(),
        preference_.get(), 1, &plan->choice, &found);
    // If the fault is not the epilogue's, it comes up again in the search without one.
    const bool epilogue_refused = gemm.bias && status == CUBLAS_STATUS_INVALID_VALUE;
    if (status == CUBLAS_STATUS_NOT_SUPPORTED || epilogue_refused) return nullptr;
    check(status, "cublasLtMatmulAlgoGetHeuristic");
    if (found == 0 || plan->choice.state != CUBLAS_STATUS_SUCCESS) return nullptr;
    return plan;
  }

  Owned<cublasLtHandle_t> handle_{nullptr, cublasLtDestroy};
  Owned<cublasLtMatmulPreference_t> preference_ = make_preference();
  std::map<Gemm, std::unique_ptr<Plan>> plans_;
};

template <class Scale>
class GemmKernel final : public Kernel {
 public:
  GemmKernel(std::shared_ptr<Library> library, const Plan& plan, const Gemm& gemm)
      : library_(std::move(library)),
        plan_(plan),
        alpha_(static_cast<Scale>(gemm.scale)),
        beta_(gemm.accumulate ? 1 : 0),
        bias_(gemm.bias) {}

  std::size_t workspace_bytes() const override {
    return with_room_to_align(plan_.choice.workspaceSize);
  }

  void run(const Launch& launch) override {
    require_aligned_tensors(launch);
    if (bias_) set(plan_.operation.get(), CUBLASLT_MATMUL_DESC_BIAS_POINTER, launch.inputs[2]);
    const std::size_t bytes = plan_.choice.workspaceSize;
    void* const c = launch.outputs[0];
    check(cublasLtMatmul(library_->handle(), plan_.operation.get(), &alpha_, launch.inputs[1],
                         plan_.b.get(), launch.inputs[0], plan_.a.get(), &beta_, c, plan_.c.get(),
                         c, plan_.c.get(), &plan_.choice.algo, aligned_workspace(launch, bytes),
                         bytes, static_cast<cudaStream_t>(kokkos_stream())),
          "cublasLtMatmul");
  }

 private:
  std::shared_ptr<Library> library_;
  const Plan& plan_;
  Scale alpha_, beta_;
  bool bias_;
};

}  // namespace
}  // namespace weft::kernels::cuda

namespace weft::kernels::gpu {

std::unique_ptr<Kernel> make_library_gemm(const Gemm& gemm) {
  for (const Index size : {gemm.batch, gemm.m, gemm.n, gemm.k}) {
    if (size > std::numeric_limits<std::int32_t>::max()) return nullptr;
  }
  const auto library = cuda::shared<cuda::Library>();
  const cuda::Plan* plan = library->plan(gemm);
  if (plan == nullptr) return nullptr;
  if (gemm.operands == DType::f64) {
    return std::make_unique<cuda::GemmKernel<double>>(library, *plan, gemm);
  }
  return std::make_unique<cuda::GemmKernel<float>>(library, *plan, gemm);
}

}  // namespace weft::kernels::gpu
