// Preloaded into the program, this makes something happen just before a chosen system call. So a
// test needs neither a hook in the product nor luck with timing. See Fault in workspace.hpp.

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <string>

namespace {

std::string setting(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

long number(const std::string& text) { return std::strtol(text.c_str(), nullptr, 10); }

std::string path_of(int descriptor) {
  std::array<char, 4096> path{};
  const std::string link = "/proc/self/fd/" + std::to_string(descriptor);
  return readlink(link.c_str(), path.data(), path.size() - 1) < 0 ? "" : path.data();
}

bool exists(const std::string& path) { return access(path.c_str(), F_OK) == 0; }

void leave_memory(rlim_t mebibytes) {
  rlim_t pages = 0;
  std::ifstream("/proc/self/statm") >> pages;
  const rlim_t bytes = pages * sysconf(_SC_PAGESIZE) + (mebibytes << 20U);
  const rlimit limit{bytes, bytes};
  setrlimit(RLIMIT_AS, &limit);
}

bool is_chosen(const char* call) {
  const char* chosen = std::getenv("FAULT_CALL");
  return chosen != nullptr && std::strcmp(chosen, call) == 0;
}

// Returns whether the call has to fail.
bool strike(const std::string& path) {
  static std::atomic<long> matches{0};
  const long rank = number(setting("PMIX_RANK") + setting("PMI_RANK"));
  const std::string after = setting("FAULT_AFTER");
  if (rank != number(setting("FAULT_RANK")) || (!after.empty() && !exists(after)) ||
      (path + "$").find(setting("FAULT_FILE")) == std::string::npos) {
    return false;
  }
  const long turn = matches++ - number(setting("FAULT_SKIP"));
  const std::string action = setting("FAULT_ACTION");
  const auto value = static_cast<int>(number(setting("FAULT_VALUE")));
  if (action == "fail" && turn >= 0) {
    errno = value;
    return true;
  }
  if (turn != 0) return false;
  if (action == "signal") static_cast<void>(raise(value));
  if (action == "starve") leave_memory(value);
  if (action == "hang") {
    while (true) pause();
  }
  if (action == "hold") {
    close(creat("held", 0600));
    while (!exists("go")) usleep(10000);
  }
  return false;
}

bool fails(const char* call, const char* path) { return is_chosen(call) && strike(path); }
bool fails(const char* call, int descriptor) {
  return is_chosen(call) && strike(path_of(descriptor));
}

}  // namespace

#define INTERPOSE(Result, name, call, subject, parameters, arguments)                          \
  extern "C" Result interposed_##name parameters __asm__(#name);                               \
  Result interposed_##name parameters {                                                        \
    const auto real = reinterpret_cast<decltype(&interposed_##name)>(dlsym(RTLD_NEXT, #name)); \
    return fails(call, subject) ? -1 : real arguments;                                         \
  }

INTERPOSE(ssize_t, write, "write", fd, (int fd, const void* data, size_t n), (fd, data, n))
INTERPOSE(ssize_t, pread, "pread", fd, (int fd, void* data, size_t n, off_t at), (fd, data, n, at))
INTERPOSE(ssize_t, pread64, "pread", fd, (int fd, void* data, size_t n, off_t at),
          (fd, data, n, at))
INTERPOSE(ssize_t, pwrite, "pwrite", fd, (int fd, const void* data, size_t n, off_t at),
          (fd, data, n, at))
INTERPOSE(ssize_t, pwrite64, "pwrite", fd, (int fd, const void* data, size_t n, off_t at),
          (fd, data, n, at))
INTERPOSE(int, fallocate, "fallocate", fd, (int fd, int mode, off_t at, off_t n), (fd, mode, at, n))
INTERPOSE(int, fsync, "fsync", fd, (int fd), (fd))
INTERPOSE(int, flock, "flock", fd, (int fd, int operation), (fd, operation))
INTERPOSE(int, rename, "rename", from, (const char* from, const char* to), (from, to))
INTERPOSE(int, symlink, "symlink", to, (const char* to, const char* link), (to, link))
INTERPOSE(int, remove, "remove", path, (const char* path), (path))
