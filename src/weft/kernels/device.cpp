#include "weft/kernels/device.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <thread>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/kernels/backend.hpp"
#include "weft/kernels/parallel.hpp"
#include "weft/kernels/space.hpp"

namespace weft::kernels {
namespace {

int usable_cores() {
#ifdef __linux__
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof(mask), &mask) == 0) return CPU_COUNT(&mask);
#endif
  return static_cast<int>(std::thread::hardware_concurrency());
}

int wanted_threads(int sharers) {
  const char* given = std::getenv("OMP_NUM_THREADS");
  const int asked = given == nullptr ? 0 : static_cast<int>(std::strtol(given, nullptr, 10));
  return asked > 0 ? asked : std::max(1, usable_cores() / std::max(1, sharers));
}

int host_threads() { return Kokkos::DefaultHostExecutionSpace().concurrency(); }

// Kokkos' own allocator knows no huge pages, which spare a large arena most of its TLB misses.
void* allocate_on_host(std::size_t bytes) {
  constexpr std::size_t kHugePage = std::size_t{2} << 20U;
  const bool large = bytes >= 2 * kHugePage;
  void* data = nullptr;
  if (posix_memalign(&data, large ? kHugePage : 64, bytes) != 0) return nullptr;
#ifdef MADV_HUGEPAGE
  if (large) madvise(data, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
#endif
  return data;
}

struct FillTasks {
  static constexpr char kLabel[] = "weft.fill";
  static constexpr Index kBytes = 1 << 18;

  unsigned char* data;
  Index bytes;
  unsigned char byte;

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    const Index rest = bytes - task * kBytes;
    memset(data + task * kBytes, byte, static_cast<std::size_t>(rest < kBytes ? rest : kBytes));
  }
};

}  // namespace

Device::Device(int sharers, int /*local_rank*/) : owns_kokkos_(!kokkos_is_running()) {
  if (owns_kokkos_) start_kokkos(wanted_threads(sharers), 0);
  space();
  set_backend_threads(host_threads());
}

Device::~Device() {
  if (owns_kokkos_) stop_kokkos();
}

std::string describe_device() {
  const int threads = host_threads();
  return fmt::format("Kokkos {}, {}, {} thread{}", Space::name(), describe_backend(), threads,
                     plural(threads));
}

Buffer::Buffer(std::size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  data_.reset(static_cast<std::byte*>(allocate_on_host(bytes)));
  if (data_ == nullptr) {
    throw Error(fmt::format("out of memory: cannot allocate {}",
                            format_bytes(static_cast<std::int64_t>(bytes))));
  }
}

void Buffer::Release::operator()(std::byte* data) const { std::free(data); }

void copy_to_device(void* device, const void* host, std::size_t bytes) {
  if (bytes > 0) std::memcpy(device, host, bytes);
}

void copy_to_host(void* host, const void* device, std::size_t bytes) {
  if (bytes > 0) std::memcpy(host, device, bytes);
}

void fill_bytes(void* device, unsigned char byte, std::size_t bytes) {
  const FillTasks tasks{static_cast<unsigned char*>(device), static_cast<Index>(bytes), byte};
  for_each_task(ceil_div(tasks.bytes, FillTasks::kBytes), tasks);
}

// Launches on the host are complete on return.
void fence() {}

}  // namespace weft::kernels
