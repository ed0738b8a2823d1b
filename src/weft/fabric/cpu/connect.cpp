#include "weft/fabric/fabric.hpp"

namespace weft::fabric {

std::unique_ptr<comm::Network> connect(const comm::World& world, const Traffic& traffic) {
  return comm::make_network(world, traffic);
}

}  // namespace weft::fabric
