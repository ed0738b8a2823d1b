#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "weft/ir/call.hpp"

namespace weft::kernels {

// The memory and the moment of one launch. Pointers are in the order of the call's tensors.
struct Launch {
  std::span<void* const> inputs;
  std::span<void* const> outputs;
  void* workspace = nullptr;  // aligned to 64 bytes; its contents do not outlive the launch
  std::uint64_t seed = 0;
  std::uint64_t step = 0;
  // In a Recording, where a GPU's kernels find the step when they run. It overrides `step`.
  const std::uint64_t* replayed_step = nullptr;
};

// A call with everything prepared, so that running it allocates nothing. The same inputs always
// give the same bits. Outputs start with arbitrary contents.
class Kernel {
 public:
  Kernel() = default;
  Kernel(const Kernel&) = delete;
  Kernel& operator=(const Kernel&) = delete;
  virtual ~Kernel() = default;

  virtual std::size_t workspace_bytes() const { return 0; }
  virtual void run(const Launch& launch) = 0;
};

// With the flag `tf32` among the call's attributes, a GPU may round the f32 operands of products,
// convolutions and attention to 10 bits.
std::unique_ptr<Kernel> make_kernel(const Call& call);

}  // namespace weft::kernels
