#include "comm/subject.hpp"

namespace weft::comm {

std::unique_ptr<Network> network_under_test(const World& world, const Traffic& traffic) {
  return make_network(world, traffic);
}

bool tests_mpi() { return true; }

}  // namespace weft::comm
