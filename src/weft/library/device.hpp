#pragma once

#include <memory>

#include "weft/comm/world.hpp"
#include "weft/kernels/device.hpp"

namespace weft::library {

// Collective. A rank with no GPU to use is reported once, and the others leave with it.
inline std::unique_ptr<kernels::Device> open_device(const comm::World& world) {
  std::unique_ptr<kernels::Device> device;
  world.together([&] {
    device = std::make_unique<kernels::Device>(world.core_sharers(), world.local_rank());
  });
  return device;
}

}  // namespace weft::library
