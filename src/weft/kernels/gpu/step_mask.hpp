#pragma once

#include <cstdint>

#include "weft/kernels/dropout_mask.hpp"
#include "weft/kernels/kernel.hpp"

namespace weft::kernels::gpu {

// The dropout mask of a launch, whose step may not be known until the kernel runs.
class StepMask {
 public:
  StepMask(double p, std::uint64_t name_hash)
      : p_(p), name_hash_(name_hash), mask_(p, name_hash, 0, 0) {}

  void bind(const Launch& launch) {
    mask_ = DropoutMask(p_, name_hash_, launch.seed, launch.step);
    replayed_step_ = launch.replayed_step;
  }

  WEFT_INLINE bool drops() const { return p_ > 0; }

  WEFT_INLINE DropoutMask now() const {
    DropoutMask mask = mask_;
    if (replayed_step_ != nullptr) mask.set_step(*replayed_step_);
    return mask;
  }

 private:
  double p_;
  std::uint64_t name_hash_;
  DropoutMask mask_;
  const std::uint64_t* replayed_step_ = nullptr;
};

}  // namespace weft::kernels::gpu
