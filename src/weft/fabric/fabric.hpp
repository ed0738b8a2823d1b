#pragma once

#include <memory>

#include "weft/comm/network.hpp"

namespace weft::fabric {

// The network for tensors in a kernels::Buffer. The build links the one for its back end.
//
// On a GPU a transfer is ordered on the compute stream: it reads what was queued there before
// `start`, and its result is there for what is queued after `wait`. Neither need block the host.
// Collective over the world, and needs a kernels::Device.
std::unique_ptr<comm::Network> connect(const comm::World& world, const Traffic& traffic);

}  // namespace weft::fabric
