#include <cmath>
#include <limits>

#include "weft/base/error.hpp"
#include "weft/kernels/cpu/factories.hpp"
#include "weft/kernels/cpu/windows.hpp"
#include "weft/kernels/cpu/workers.hpp"

namespace weft::kernels::cpu {
namespace {

// Up to this many channels stay in registers while the taps of a position are walked.
constexpr Index kRun = 32;

// A rule makes `count` channels of one output position, from element `out` of the output on.
// each_tap(body) calls body(the first element in the input, place in the window).

template <class T>
struct Sum {
  const T* x;
  T* y;

  explicit Sum(const Launch& launch)
      : x(static_cast<const T*>(launch.inputs[0])), y(static_cast<T*>(launch.outputs[0])) {}

  template <class Count, class EachTap>
  void operator()(Index out, Count count, const EachTap& each_tap) const {
    T sum[kRun] = {};
    each_tap([&](Index in, std::int32_t) {
#pragma omp simd
      for (Index c = 0; c < Index{count}; ++c) sum[c] += x[in + c];
    });
    std::copy_n(sum, Index{count}, y + out);
  }
};

template <class T>
struct Max {
  const T* x;
  T* y;
  std::int32_t* choice;

  explicit Max(const Launch& launch)
      : x(static_cast<const T*>(launch.inputs[0])),
        y(static_cast<T*>(launch.outputs[0])),
        choice(static_cast<std::int32_t*>(launch.outputs[1])) {}

  template <class Count, class EachTap>
  void operator()(Index out, Count count, const EachTap& each_tap) const {
    T best[kRun];
    std::int32_t chosen[kRun];
    std::fill_n(best, kRun, -std::numeric_limits<T>::infinity());
    std::fill_n(chosen, kRun, -1);
    each_tap([&](Index in, std::int32_t place) {
#pragma omp simd
      for (Index c = 0; c < Index{count}; ++c) {
        const T value = x[in + c];
        const bool take = (value > best[c]) | std::isnan(value) | (chosen[c] < 0);
        best[c] = take ? value : best[c];
        chosen[c] = take ? place : chosen[c];
      }
    });
    std::copy_n(best, Index{count}, y + out);
    std::copy_n(chosen, Index{count}, choice + out);
  }
};

template <class T>
struct SumOfChosen {
  const T* dy;
  const std::int32_t* choice;
  T* dx;

  explicit SumOfChosen(const Launch& launch)
      : dy(static_cast<const T*>(launch.inputs[0])),
        choice(static_cast<const std::int32_t*>(launch.inputs[1])),
        dx(static_cast<T*>(launch.outputs[0])) {}

  template <class Count, class EachTap>
  void operator()(Index out, Count count, const EachTap& each_tap) const {
    T sum[kRun] = {};
    each_tap([&](Index in, std::int32_t place) {
#pragma omp simd
      for (Index c = 0; c < Index{count}; ++c) {
        const T value = dy[in + c];
        sum[c] += choice[in + c] == place ? value : T{0};
      }
    });
    std::copy_n(sum, Index{count}, dx + out);
  }
};

template <class Rule>
class Pooling final : public Kernel {
 public:
  Pooling(const Call& call, Taps taps)
      : label_(call.kernel), channels_(call.inputs[0].shape[1]), taps_(std::move(taps)) {}

  void run(const Launch& launch) override {
    parallel_parts(label_, taps_.positions(), [&](Range part, int) { pool(Rule(launch), part); });
  }

 private:
  [[gnu::flatten]] void pool(const Rule rule, Range part) const {
    const Index channels = channels_;
    taps_.for_each_position(part, [&](Index position, const Taps::Point& point) {
      const auto make = [&](Index first, auto count) {
        rule(position * channels + first, count, [&](const auto& body) {
          taps_.for_each_tap(point, [&](Index other, Index place) {
            body(other * channels + first, static_cast<std::int32_t>(place));
          });
        });
      };
      Index first = 0;
      for (; first + kRun <= channels; first += kRun) {
        make(first, std::integral_constant<Index, kRun>());
      }
      if (first + kRun / 2 <= channels) {
        make(first, std::integral_constant<Index, kRun / 2>());
        first += kRun / 2;
      }
      if (first < channels) make(first, channels % (kRun / 2));
    });
  }

  std::string label_;
  Index channels_;
  Taps taps_;
};

template <class T>
std::unique_ptr<Kernel> make_typed(const Call& call) {
  const TensorSpec& in = call.inputs.at(0);
  const TensorSpec& out = call.outputs.at(0);
  require(in.shape.at(1) == out.shape.at(1) && in.dtype == out.dtype,
          "pooling keeps the channels and the dtype");
  Taps taps = call.kernel.ends_with("_grad")
                  ? Taps::of_field(WindowGeometry::of(call.attrs, out, in))
                  : Taps::of_results(WindowGeometry::of(call.attrs, in, out));
  if (call.kernel == "max_pool") return std::make_unique<Pooling<Max<T>>>(call, std::move(taps));
  if (call.kernel == "max_pool_grad") {
    require(call.inputs.at(1).box() == in.box(), "choices come in the same shard as dy");
    return std::make_unique<Pooling<SumOfChosen<T>>>(call, std::move(taps));
  }
  return std::make_unique<Pooling<Sum<T>>>(call, std::move(taps));
}

}  // namespace

std::unique_ptr<Kernel> make_pooling(const Call& call) {
  const DType dtype = call.inputs.at(0).dtype;
  if (dtype == DType::bf16) return nullptr;
  return dtype == DType::f64 ? make_typed<double>(call) : make_typed<float>(call);
}

}  // namespace weft::kernels::cpu
