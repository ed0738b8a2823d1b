#pragma once

#include <memory>
#include <string>

#include "weft/comm/network.hpp"

// The networks for tensors on GPUs. Making one is collective over the world.
namespace weft::fabric {

// Needs a GPU for each rank.
std::unique_ptr<comm::Network> make_nccl_network(const comm::World& world, const Traffic& traffic);

// MPI through pinned host memory. `reason` goes into its notes.
std::unique_ptr<comm::Network> make_staged_network(const comm::World& world, const Traffic& traffic,
                                                   const std::string& reason);

}  // namespace weft::fabric
