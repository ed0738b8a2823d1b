#include "weft/kernels/capacity.hpp"

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <string>

namespace weft::kernels {
namespace {

// The least limit of this process's control group and those above it, as Slurm and containers set.
double limited(double bytes) {
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const std::string root = unified ? "/sys/fs/cgroup" : "/sys/fs/cgroup/memory";
    std::filesystem::path group = line.substr(line.find(':', line.find(':') + 1) + 1);
    for (bool is_top = false; !is_top; group = group.parent_path()) {
      is_top = !group.has_relative_path();
      std::ifstream file(root + group.string() +
                         (unified ? "/memory.max" : "/memory.limit_in_bytes"));
      if (double limit = 0; file >> limit) bytes = std::min(bytes, limit);
    }
  }
  return bytes;
}

}  // namespace

// A tenth is left to the system, the libraries and the data sets.
std::size_t usable_memory(int ranks_on_node) {
  const double physical =
      static_cast<double>(sysconf(_SC_PHYS_PAGES)) * static_cast<double>(sysconf(_SC_PAGESIZE));
  return static_cast<std::size_t>(0.9 * limited(physical) / ranks_on_node);
}

}  // namespace weft::kernels
