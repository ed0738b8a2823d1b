#include <cmath>
#include <type_traits>
#include <vector>

#include "weft/kernels/device.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/parallel.hpp"

namespace weft::kernels {
namespace {

template <class T>
class IotaTasks {
 public:
  static constexpr char kLabel[] = "weft.iota";

  explicit IotaTasks(const Call& call)
      : first_(call.outputs[0].offset.at(0)), count_(volume(call.outputs[0].shape)) {}

  Index count() const { return count_; }
  void bind(const Launch& launch) { output_ = static_cast<T*>(launch.outputs[0]); }

  KOKKOS_INLINE_FUNCTION void operator()(Index i) const {
    using Number = std::conditional_t<std::is_same_v<T, BFloat16>, float, T>;
    output_[i] = T(static_cast<Number>(first_ + i));
  }

 private:
  Index first_;
  Index count_;
  T* output_ = nullptr;
};

// A time is kPeriod * coarse + fine, and its turn the product of theirs. Two short tables then
// stand in for one as long as the sequence.
constexpr Index kPeriod = 32;

// A task is one time of one sample.
template <class T>
struct RopeTasks {
  static constexpr char kLabel[] = "weft.rope";

  Index first_time, times, heads, half;
  // Rows of `half` cosines and `half` sines: the fine ones, then the coarse ones of this shard.
  const double* table;
  const T* input;
  T* output;

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    constexpr Index kChunk = 128;
    const Index time = first_time + task % times;
    const Index width = 2 * half;
    for (Index begin = 0; begin < half; begin += kChunk) {
      const Index count = smaller(kChunk, half - begin);
      const double* fine = table + time % kPeriod * width + begin;
      const double* coarse =
          table + (kPeriod + time / kPeriod - first_time / kPeriod) * width + begin;
      T cosines[kChunk];
      T sines[kChunk];
      for (Index i = 0; i < count; ++i) {
        cosines[i] = static_cast<T>(coarse[i] * fine[i] - coarse[half + i] * fine[half + i]);
        sines[i] = static_cast<T>(coarse[half + i] * fine[i] + coarse[i] * fine[half + i]);
      }
      for (Index head = 0; head < heads; ++head) {
        const T* x = input + (task * heads + head) * width + begin;
        T* y = output + (task * heads + head) * width + begin;
#pragma omp simd
        for (Index i = 0; i < count; ++i) {
          const T a = x[i];
          const T b = x[half + i];
          y[i] = a * cosines[i] - b * sines[i];
          y[half + i] = b * cosines[i] + a * sines[i];
        }
      }
    }
  }
};

template <class T>
class RopeKernel final : public Kernel {
 public:
  explicit RopeKernel(const Call& call) {
    const TensorSpec& x = call.outputs[0];
    require(x.shape.size() >= 3 && x.shape.back() % 2 == 0, "rope turns whole pairs");
    const Index width = x.shape.back();
    count_ = x.shape[0] * x.shape[1];
    tasks_ = {x.offset.at(1), x.shape[1], volume(x.shape) / (count_ * width), width / 2};

    const double base = call.attrs.number("base");
    const double sign = call.attrs.flag("inverse") ? -1 : 1;
    std::vector<double> table;
    const auto add_row = [&](Index time) {
      table.resize(table.size() + width);
      double* row = table.data() + table.size() - width;
      for (Index i = 0; i < tasks_.half; ++i) {
        const double exponent = -static_cast<double>(i) / static_cast<double>(tasks_.half);
        const double angle = sign * static_cast<double>(time) * std::pow(base, exponent);
        row[i] = std::cos(angle);
        row[tasks_.half + i] = std::sin(angle);
      }
    };
    for (Index time = 0; time < kPeriod; ++time) add_row(time);
    const Index end = tasks_.first_time + tasks_.times;
    for (Index time = tasks_.first_time / kPeriod * kPeriod; time < end; time += kPeriod) {
      add_row(time);
    }
    table_ = upload(table);
    tasks_.table = reinterpret_cast<const double*>(table_.data());
  }

  void run(const Launch& launch) override {
    tasks_.input = static_cast<const T*>(launch.inputs[0]);
    tasks_.output = static_cast<T*>(launch.outputs[0]);
    for_each_task(count_, tasks_);
  }

 private:
  Index count_;
  RopeTasks<T> tasks_;
  Buffer table_;
};

}  // namespace

std::unique_ptr<Kernel> make_iota(const Call& call) {
  return with_type(call.outputs.at(0).dtype, [&]<class T>(T) -> std::unique_ptr<Kernel> {
    return std::make_unique<TaskKernel<IotaTasks<T>>>(call);
  });
}

std::unique_ptr<Kernel> make_rope(const Call& call) {
  return make_by_precision<RopeKernel<float>, RopeKernel<double>>(call);
}

}  // namespace weft::kernels
