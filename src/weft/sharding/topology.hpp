#pragma once

#include <vector>

#include "weft/sharding/mesh.hpp"
#include "weft/sharding/settings.hpp"

namespace weft {

// The meshes that a `parallel` section makes of a job's ranks.
struct Topology {
  // All ranks along one axis. It holds the scalars that every rank is given.
  static constexpr int kWorld = 0;

  std::vector<Mesh> meshes;
  int main = kNone;          // the one of `mesh`
  std::vector<int> devices;  // those that the pipeline's stages take in turn
  int servers = kNone;
  int first_server = kNone;  // holds the state that has no dim to split

  int ranks() const { return meshes[kWorld].size(); }
  int find(const std::string& name, const std::string& where) const;  // throws InputError
};

// Checks the sizes of the meshes and the axes that the section names outside its pins.
Topology make_topology(const ParallelSettings& settings, int ranks);

// The axis of that name if it splits anything, or else -1.
int active_axis(const Mesh& mesh, const std::string& name);

// The error for an axis that the mesh lacks.
[[noreturn]] void throw_unknown_axis(const Mesh& mesh, const Mention& axis);

}  // namespace weft
