#pragma once

#include "weft/comm/network.hpp"

// What network_test.cpp tests. Each of its executables links one definition.
namespace weft::comm {

// Its transfers take host memory, and their results are there when `wait` returns.
std::unique_ptr<Network> network_under_test(const World& world, const Traffic& traffic);
// Whether it is MPI itself, which promises more than a network has to.
bool tests_mpi();

}  // namespace weft::comm
