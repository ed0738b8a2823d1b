#include "weft/cli/launcher.hpp"

#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

namespace weft::cli {
namespace {

std::string output_of(pid_t process) {
  std::error_code ignored;
  return std::filesystem::read_symlink("/proc/" + std::to_string(process) + "/fd/1", ignored);
}

pid_t parent_of(pid_t process) {
  std::string line;
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), line);
  char state = 0;
  pid_t parent = 0;
  std::istringstream(line.substr(line.rfind(')') + 1)) >> state >> parent;
  return parent;
}

}  // namespace

std::optional<int> launcher_rank() {
  for (const char* name : {"OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK"}) {
    if (const char* rank = std::getenv(name)) {
      return static_cast<int>(std::strtol(rank, nullptr, 10));
    }
  }
  return std::nullopt;
}

bool output_is_terminal() {
  const char* terminal = std::getenv("TERM");
  if (isatty(STDOUT_FILENO) == 0 || (terminal != nullptr && terminal == std::string("dumb"))) {
    return false;
  }
  if (!launcher_rank()) return true;
  // Open MPI hands each rank a pseudo-terminal even when its own output goes to a file. The
  // launcher is the nearest ancestor that writes somewhere else.
  const std::string own = output_of(getpid());
  pid_t ancestor = getppid();
  while (ancestor > 0 && output_of(ancestor) == own) ancestor = parent_of(ancestor);
  const std::string target = output_of(ancestor);
  return target.starts_with("/dev/pts/") || target.starts_with("/dev/tty");
}

}  // namespace weft::cli
