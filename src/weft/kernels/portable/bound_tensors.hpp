#pragma once

#include <algorithm>
#include <cmath>
#include <limits>

#include "weft/kernels/gpu/forms/launch.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/math.hpp"

// The kernels of this folder serve every back end. A team has one sample or one row, and on a CPU
// it is a single lane.

namespace weft::kernels {

using gpu::Team;

// The memory of a launch, in a form that a device can be given.
class BoundTensors {
 public:
  void bind(const Launch& launch) {
    require(launch.inputs.size() <= kMost && launch.outputs.size() <= kMost,
            "a kernel has few tensors");
    std::ranges::copy(launch.inputs, inputs_);
    std::ranges::copy(launch.outputs, outputs_);
    workspace_ = launch.workspace;
  }

 protected:
  template <class T>
  WEFT_INLINE const T* input(int i) const {
    return static_cast<const T*>(inputs_[i]);
  }
  template <class T>
  WEFT_INLINE T* output(int i) const {
    return static_cast<T*>(outputs_[i]);
  }
  template <class T>
  WEFT_INLINE T* workspace() const {
    return static_cast<T*>(workspace_);
  }

 private:
  static constexpr std::size_t kMost = 8;

  void* inputs_[kMost] = {};
  void* outputs_[kMost] = {};
  void* workspace_ = nullptr;
};

// The logarithm of probability 0.
constexpr double kNever = -std::numeric_limits<double>::infinity();

// log(exp(term(0)) + ... + exp(term(count - 1))). Sums of log probabilities grow with a sequence's
// length, so they are kept in f64.
template <class Term>
WEFT_INLINE double log_sum(Index count, const Term& term) {
  double largest = kNever;
  for (Index i = 0; i < count; ++i) largest = maximum(largest, term(i));
  if (largest == kNever) return kNever;
  double sum = 0;
  for (Index i = 0; i < count; ++i) sum += std::exp(term(i) - largest);
  return largest + std::log(sum);
}

}  // namespace weft::kernels
