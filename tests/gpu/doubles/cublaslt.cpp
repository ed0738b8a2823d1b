#include <cublasLt.h>

#include <array>

#include "gpu/doubles/strict.hpp"
#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

using weft::DType;
using weft::Index;
using weft::doubles::insist;
using weft::doubles::is_aligned;

namespace {

constexpr std::size_t kWorkspaceBytes = 1000;

struct Layout {
  DType dtype;
  Index rows, columns, leading;
  std::int32_t batch = 1;
  std::int64_t batch_stride = 0;

  // Column-major.
  Index place(Index matrix, Index row, Index column, bool transposed = false) const {
    return matrix * batch_stride + (transposed ? row * leading + column : column * leading + row);
  }
};

struct Operation {
  cublasComputeType_t compute;
  cudaDataType_t scale;
  std::int32_t op_a = CUBLAS_OP_N;
  std::int32_t op_b = CUBLAS_OP_N;
  std::uint32_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
  const void* bias = nullptr;
};

struct Preference {
  std::uint64_t workspace = 0;
  std::uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<std::uint32_t, 4> alignments{256, 256, 256, 256};
};

struct Algorithm {
  std::array<std::uint32_t, 4> alignments;
  std::size_t workspace;
};

template <class T, class Handle>
T& as(Handle handle) {
  insist(handle != nullptr, "a descriptor was created");
  return *reinterpret_cast<T*>(handle);
}

template <class T, class Handle>
cublasStatus_t create(Handle* handle, const T& value) {
  *handle = reinterpret_cast<Handle>(new T(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <class T, class Handle>
cublasStatus_t destroy(Handle handle) {
  delete &as<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <class T>
cublasStatus_t assign(T& member, const void* value, std::size_t bytes) {
  insist(bytes == sizeof(T), "an attribute has the size of its type");
  member = *static_cast<const T*>(value);
  return CUBLAS_STATUS_SUCCESS;
}

// Returns the length of the sums.
Index check_product(const Operation& op, const Layout& a, const Layout& b, const Layout& c) {
  const bool turn_a = op.op_a == CUBLAS_OP_T;
  const bool turn_b = op.op_b == CUBLAS_OP_T;
  const Index k = turn_a ? a.rows : a.columns;
  insist((turn_a ? a.columns : a.rows) == c.rows && (turn_b ? b.rows : b.columns) == c.columns &&
             (turn_b ? b.columns : b.rows) == k,
         "the matrices fit together");
  insist(a.batch == c.batch && b.batch == c.batch, "the matrices have one batch count");
  insist(c.batch == 1 || c.batch_stride >= c.place(0, c.rows, c.columns - 1),
         "the results of a batch do not overlap");
  const bool wide = op.compute == CUBLAS_COMPUTE_64F;
  insist(op.scale == (wide ? CUDA_R_64F : CUDA_R_32F), "the scale type suits the compute type");
  insist(a.dtype == b.dtype && (a.dtype == DType::f64) == wide &&
             (c.dtype == a.dtype || (a.dtype == DType::bf16 && c.dtype == DType::f32)) &&
             (op.compute != CUBLAS_COMPUTE_32F_FAST_TF32 || a.dtype == DType::f32),
         "the types are a supported combination");
  return k;
}

}  // namespace

cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return create(handle, 0); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return destroy<int>(handle); }
const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "a status of the double"; }

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          std::uint64_t rows, std::uint64_t columns,
                                          std::int64_t leading) {
  insist(type == CUDA_R_32F || type == CUDA_R_64F || type == CUDA_R_16BF, "a type is known");
  insist(rows > 0 && columns > 0 && leading >= static_cast<Index>(rows), "columns do not overlap");
  const DType narrow = type == CUDA_R_16BF ? DType::bf16 : DType::f32;
  return create(layout, Layout{type == CUDA_R_64F ? DType::f64 : narrow, static_cast<Index>(rows),
                               static_cast<Index>(columns), leading});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return destroy<Layout>(layout);
}

cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t handle,
                                                cublasLtMatrixLayoutAttribute_t name,
                                                const void* value, std::size_t bytes) {
  auto& layout = as<Layout>(handle);
  if (name == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT) return assign(layout.batch, value, bytes);
  insist(name == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, "an attribute is known");
  return assign(layout.batch_stride, value, bytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* operation,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  return create(operation, Operation{compute, scale});
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t operation) {
  return destroy<Operation>(operation);
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t handle,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void* value, std::size_t bytes) {
  auto& op = as<Operation>(handle);
  if (name == CUBLASLT_MATMUL_DESC_TRANSA) return assign(op.op_a, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_TRANSB) return assign(op.op_b, value, bytes);
  if (name == CUBLASLT_MATMUL_DESC_EPILOGUE) return assign(op.epilogue, value, bytes);
  insist(name == CUBLASLT_MATMUL_DESC_BIAS_POINTER && bytes == sizeof(op.bias),
         "an attribute is known");
  std::memcpy(&op.bias, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return create(preference, Preference{});
}

cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return destroy<Preference>(preference);
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t handle,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void* value, std::size_t bytes) {
  auto& wish = as<Preference>(handle);
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES) return assign(wish.workspace, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK) {
    return assign(wish.reductions, value, bytes);
  }
  return assign(wish.alignments.at(name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES), value,
                bytes);
}

// It has no bias in f64, which takes the callers through their way around that.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(cublasLtHandle_t /*handle*/,
                                              cublasLtMatmulDesc_t operation,
                                              cublasLtMatrixLayout_t a, cublasLtMatrixLayout_t b,
                                              cublasLtMatrixLayout_t c, cublasLtMatrixLayout_t d,
                                              cublasLtMatmulPreference_t preference, int wanted,
                                              cublasLtMatmulHeuristicResult_t* results,
                                              int* found) {
  const auto& op = as<Operation>(operation);
  const auto& wish = as<Preference>(preference);
  insist(wanted > 0 && c == d, "an algorithm is wanted, and C and D are alike");
  insist((wish.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
         "partial sums are kept in the compute type, if the result is to be exact");
  const Index k = check_product(op, as<Layout>(a), as<Layout>(b), as<Layout>(c));
  *found = 0;
  if (op.compute == CUBLAS_COMPUTE_64F && op.epilogue != CUBLASLT_EPILOGUE_DEFAULT) {
    return CUBLAS_STATUS_NOT_SUPPORTED;
  }
  const bool splits = k > 16 && wish.workspace >= kWorkspaceBytes;
  const Algorithm algorithm{wish.alignments, splits ? kWorkspaceBytes : 0};
  results[(*found)++] = {.workspaceSize = algorithm.workspace, .state = CUBLAS_STATUS_SUCCESS};
  std::memcpy(&results[0].algo, &algorithm, sizeof(algorithm));
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t operation,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* algo,
                              void* workspace, std::size_t workspace_bytes,
                              cudaStream_t /*stream*/) {
  const auto& op = as<Operation>(operation);
  const auto& in_a = as<Layout>(a_layout);
  const auto& in_b = as<Layout>(b_layout);
  const auto& out = as<Layout>(d_layout);
  const Index k = check_product(op, in_a, in_b, out);
  insist(c_layout == d_layout, "C and D are alike");
  Algorithm algorithm{};
  std::memcpy(&algorithm, algo, sizeof(algorithm));
  const std::array<const void*, 4> matrices{a, b, c, d};
  for (int m = 0; m < 4; ++m) {
    insist(is_aligned(matrices[m], algorithm.alignments[m]), "matrices are aligned as promised");
  }
  insist(workspace_bytes >= algorithm.workspace, "the algorithm gets its workspace");
  if (workspace_bytes > 0) weft::doubles::use_workspace(workspace, workspace_bytes);
  const bool biased = op.epilogue == CUBLASLT_EPILOGUE_BIAS;
  insist(biased || op.epilogue == CUBLASLT_EPILOGUE_DEFAULT, "the epilogue is known");

  const DType scale = op.scale == CUDA_R_64F ? DType::f64 : DType::f32;
  const double kept = weft::load_element(scale, beta, 0);
  const auto operand = [&](const void* data, Index place) {
    const double value = weft::load_element(in_a.dtype, data, place);
    return op.compute == CUBLAS_COMPUTE_32F_FAST_TF32 ? weft::doubles::as_tf32(value) : value;
  };
  for (Index at = 0; at < out.batch * out.rows * out.columns; ++at) {
    const Index row = at % out.rows;
    const Index column = at / out.rows % out.columns;
    const Index matrix = at / out.rows / out.columns;
    double sum = 0;
    for (Index i = 0; i < k; ++i) {
      sum += operand(a, in_a.place(matrix, row, i, op.op_a == CUBLAS_OP_T)) *
             operand(b, in_b.place(matrix, i, column, op.op_b == CUBLAS_OP_T));
    }
    const Index place = out.place(matrix, row, column);
    sum *= weft::load_element(scale, alpha, 0);
    if (kept != 0) sum += kept * weft::load_element(out.dtype, c, place);
    if (biased) sum += weft::load_element(out.dtype, op.bias, row);
    weft::store_element(out.dtype, d, place, sum);
  }
  return CUBLAS_STATUS_SUCCESS;
}
