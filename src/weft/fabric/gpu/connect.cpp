#include <fmt/core.h>

#include <map>

#include "weft/comm/world.hpp"
#include "weft/fabric/fabric.hpp"
#include "weft/fabric/gpu/networks.hpp"
#include "weft/kernels/device.hpp"

namespace weft::fabric {

// NCCL refuses two ranks on one GPU. A job has one network, so one such pair decides for all.
std::unique_ptr<comm::Network> connect(const comm::World& world, const Traffic& traffic) {
  const std::vector<std::string> devices = world.all_gather(kernels::device_identity());
  std::map<std::string, int> users;
  for (int rank = 0; rank < world.size(); ++rank) {
    const auto [first, is_new] = users.try_emplace(devices[rank], rank);
    if (is_new) continue;
    return make_staged_network(world, traffic,
                               fmt::format("ranks {} and {} share a GPU", first->second, rank));
  }
  return make_nccl_network(world, traffic);
}

}  // namespace weft::fabric
