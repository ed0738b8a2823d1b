#include "weft/kernels/cpu/factories.hpp"
#include "weft/kernels/cpu/onednn.hpp"
#include "weft/kernels/cpu/workers.hpp"

namespace weft::kernels::cpu {
namespace {

// oneDNN has no f64 on CPUs.
class DoubleMatmul final : public Kernel {
 public:
  explicit DoubleMatmul(const Product& product) : product_(product) {}

  void run(const Launch& launch) override {
    const Product& p = product_;
    const auto* a = static_cast<const double*>(launch.inputs[0]);
    const auto* b = static_cast<const double*>(launch.inputs[1]);
    const auto* bias = p.bias ? static_cast<const double*>(launch.inputs[2]) : nullptr;
    auto* c = static_cast<double*>(launch.outputs[0]);
    parallel_parts("matmul", p.batch * p.m, [&](Range rows, int) {
      for (Index row = rows.lo; row < rows.hi; ++row) {
        const Index matrix = row / p.m;
        const Index start = p.transpose_a ? matrix * p.m * p.k + row % p.m : row * p.k;
        double* out = c + row * p.n;
        for (Index j = 0; j < p.n; ++j) out[j] = bias != nullptr ? bias[j] : 0;
        add_row(a + start, b + matrix * p.k * p.n, out);
      }
    });
  }

 private:
  // The inner loop follows the rows of b as they lie in memory.
  void add_row(const double* a, const double* b, double* out) const {
    const Index n = product_.n;
    const Index k = product_.k;
    const Index step = product_.transpose_a ? product_.m : 1;
    if (product_.transpose_b) {
      for (Index j = 0; j < n; ++j) {
        double sum = 0;
#pragma omp simd reduction(+ : sum)
        for (Index i = 0; i < k; ++i) sum += a[i * step] * b[j * k + i];
        out[j] += sum;
      }
      return;
    }
    for (Index i = 0; i < k; ++i) {
      const double factor = a[i * step];
#pragma omp simd
      for (Index j = 0; j < n; ++j) out[j] += factor * b[i * n + j];
    }
  }

  Product product_;
};

}  // namespace

std::unique_ptr<Kernel> make_matmul(const Call& call) {
  const Product product = Product::of(call);
  if (product.operands == DType::f64) return std::make_unique<DoubleMatmul>(product);
  if (product.bias && call.inputs[2].dtype == DType::bf16) return nullptr;
  return make_onednn_matmul(product);
}

}  // namespace weft::kernels::cpu
