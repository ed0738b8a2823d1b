#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>
#include <memory>

#include "weft/base/error.hpp"
#include "weft/kernels/gpu/parts.hpp"

// What the users of NVIDIA's libraries share.

namespace weft::kernels::cuda {

// Throws Error, which names the call.
void check(cudaError_t status, const char* call);

// Of this rank's GPU: 80 for an A100, 90 for an H100.
int compute_capability();

// The one T of this process, which lives as long as some kernel holds it.
template <class T>
std::shared_ptr<T> shared() {
  static std::weak_ptr<T> latest;
  std::shared_ptr<T> held = latest.lock();
  if (!held) latest = held = std::make_shared<T>();
  return held;
}

// The libraries want a workspace aligned to this, which is more than a launch promises.
constexpr std::size_t kWorkspaceAlignment = 256;

constexpr std::size_t with_room_to_align(std::size_t bytes) {
  return bytes == 0 ? 0 : bytes + kWorkspaceAlignment;
}

inline void* aligned_workspace(const Launch& launch, std::size_t bytes) {
  void* workspace = launch.workspace;
  std::size_t room = with_room_to_align(bytes);
  return bytes == 0 ? nullptr : std::align(kWorkspaceAlignment, bytes, workspace, room);
}

// Algorithms are chosen for this alignment, and would fault on less.
inline void require_aligned_tensors(const Launch& launch) {
  for (const std::span<void* const> tensors : {launch.inputs, launch.outputs}) {
    for (void* tensor : tensors) {
      require(reinterpret_cast<std::uintptr_t>(tensor) % gpu::kTensorAlignment == 0,
              "tensors are aligned");
    }
  }
}

}  // namespace weft::kernels::cuda
