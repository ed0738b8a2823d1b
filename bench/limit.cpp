// Measures oneDNN's best rate on large matrix products, against which training speed is judged.

#include <fmt/core.h>
#include <oneapi/dnnl/dnnl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <functional>

#include "weft/base/error.hpp"
#include "weft/kernels/backend.hpp"
#include "weft/kernels/cpu/onednn.hpp"
#include "weft/kernels/device.hpp"

namespace weft::kernels {
namespace {

// No one shape is the fastest on every CPU, and powers of two can collide in the caches.
constexpr std::array<std::array<Index, 3>, 3> kShapes{
    {{2048, 2048, 2048}, {4096, 1536, 768}, {4096, 1536, 384}}};

// Not zeros: they draw less power, so a CPU may run them at a higher clock.
Buffer matrix(Index count, DType dtype) {
  Buffer buffer(count * size_of(dtype));
  for (Index i = 0; i < count; ++i) {
    store_element(dtype, buffer.data(), i, static_cast<double>(i * 7919 % 2003) / 1001 - 1);
  }
  return buffer;
}

double median_seconds(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  work();
  std::array<double, 7> times{};
  for (double& time : times) {
    const auto start = Clock::now();
    work();
    time = std::chrono::duration<double>(Clock::now() - start).count();
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

// In FLOP/s: the better of the matmul primitive and, for f32, the BLAS-like function.
double rate(const Product& p) {
  const auto kernel = cpu::make_onednn_matmul(p);
  if (!kernel) return 0;
  const Buffer a = matrix(p.m * p.k, p.operands);
  const Buffer b = matrix(p.k * p.n, p.operands);
  const Buffer c(p.m * p.n * sizeof(float));
  const Buffer workspace(kernel->workspace_bytes());
  const std::array<void*, 2> in{a.data(), b.data()};
  const std::array<void*, 1> out{c.data()};
  double seconds = median_seconds([&] { kernel->run({in, out, workspace.data()}); });
  const auto blas = [&] {
    const dnnl_status_t status = dnnl_sgemm(
        'N', p.transpose_b ? 'T' : 'N', p.m, p.n, p.k, 1, static_cast<float*>(in[0]), p.k,
        static_cast<float*>(in[1]), p.transpose_b ? p.k : p.n, 0, static_cast<float*>(out[0]), p.n);
    if (status != dnnl_success) throw Error("dnnl_sgemm failed");
  };
  if (p.operands == DType::f32) seconds = std::min(seconds, median_seconds(blas));
  return 2 * static_cast<double>(p.m * p.n * p.k) / seconds;
}

double limit(DType dtype) {
  double best = 0;
  for (const auto& [m, n, k] : kShapes) {
    for (const bool transpose_b : {false, true}) {
      best = std::max(
          best, rate({.m = m, .n = n, .k = k, .transpose_b = transpose_b, .operands = dtype}));
    }
  }
  return best;
}

int measure(int threads, DType dtype) {
  const Device device;
  set_backend_threads(threads);
  // Where oneDNN has no bf16, or only a slow one, those products can be done in f32.
  const bool native = dtype == DType::bf16 && has_fast_bf16();
  fmt::print("{{\"flops_per_second\": {:.0f}, \"library\": \"{}\"}}\n",
             limit(native ? dtype : DType::f32), describe_backend());
  return 0;
}

}  // namespace
}  // namespace weft::kernels

int main(int argc, char** argv) {
  using weft::DType;
  try {
    char* end = nullptr;
    const long threads = argc == 3 ? std::strtol(argv[1], &end, 10) : 0;
    const auto dtype = argc == 3 ? weft::parse_dtype(argv[2]) : std::nullopt;
    if (threads < 1 || threads > 4096 || *end != '\0' ||
        (dtype != DType::f32 && dtype != DType::bf16)) {
      std::fputs("usage: weft-limit THREADS f32|bf16\n", stderr);
      return 2;
    }
    return weft::kernels::measure(static_cast<int>(threads), *dtype);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "weft-limit: %s\n", error.what());
    return 1;
  }
}
