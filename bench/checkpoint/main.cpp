// Times a checkpoint against a plain synced write and read of as many bytes.
//
//   mpirun -n RANKS weft-bench-checkpoint [DIRECTORY [MEGABYTES [REPEATS]]]
//
// The exit status is 1 if any layout takes more than twice the plain time.

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <filesystem>

#include "weft/base/error.hpp"
#include "weft/comm/world.hpp"
#include "weft/io/checkpoint.hpp"
#include "weft/io/file.hpp"

namespace weft {
namespace {

constexpr Index kSide = 2000;
constexpr Index kTensorBytes = kSide * kSide * 4;
constexpr double kTarget = 2;

struct Times {
  double write = 0;
  double read = 0;

  double total() const { return write + read; }
};

double timed(const comm::World& world, const std::function<void()>& work) {
  world.barrier();
  const auto start = std::chrono::steady_clock::now();
  work();
  world.barrier();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// So that reading reaches the disk.
void drop_cached_pages(const std::string& path) {
  const int descriptor = open(path.c_str(), O_RDONLY);
  posix_fadvise(descriptor, 0, 0, POSIX_FADV_DONTNEED);
  close(descriptor);
}

Times measure(const comm::World& world, const std::string& path, const std::function<void()>& write,
              const std::function<void()>& read) {
  Times times{.write = timed(world, write)};
  drop_cached_pages(path);
  times.read = timed(world, read);
  if (world.is_root()) std::filesystem::remove(path);
  return times;
}

Times plain(const comm::World& world, const std::string& path, std::vector<float>& memory) {
  const auto bytes = static_cast<Index>(memory.size() * sizeof(float));
  const auto write = [&] {
    if (!world.is_root()) return;
    io::PartialFile file(path, true);
    file.append(memory.data(), bytes);
    file.sync();
    file.publish();
  };
  return measure(world, path, write, [&] {
    if (world.is_root()) io::InputFile(path).read(0, bytes, memory.data());
  });
}

// Square matrices, split on a dim or, for -1, replicated.
Times checkpoint(const comm::World& world, const std::string& path, std::vector<float>& memory,
                 int dim) {
  std::vector<io::TensorShard> tensors;
  for (Index first = 0; first < std::ssize(memory); first += kSide * kSide) {
    io::TensorShard shard{.name = fmt::format("w{}", tensors.size()),
                          .global_shape = {kSide, kSide},
                          .held = true,
                          .box = Box::whole({kSide, kSide}),
                          .replica = dim < 0 ? world.rank() : 0,
                          .replicas = dim < 0 ? world.size() : 1,
                          .data = memory.data() + first};
    if (dim >= 0) shard.box.ranges[dim] = even_part({0, kSide}, world.size(), world.rank());
    tensors.push_back(shard);
  }
  return measure(
      world, path, [&] { io::write_checkpoint(world, path, {}, tensors, io::host_copy); },
      [&] { io::read_checkpoint(world, path, tensors, io::host_copy); });
}

int benchmark(const std::vector<std::string>& arguments) {
  const comm::World world(MPI_COMM_WORLD);
  const std::string path =
      (arguments.size() > 1 ? arguments[1] : ".") + "/weft-bench-checkpoint.h5";
  const Index megabytes = arguments.size() > 2 ? std::stol(arguments[2]) : 1000;
  const int repeats = arguments.size() > 3 ? std::stoi(arguments[3]) : 5;
  if (megabytes < 1 || repeats < 1) throw InputError("MEGABYTES and REPEATS must be positive");
  std::vector<float> memory(ceil_div(megabytes * 1000000, kTensorBytes) * kSide * kSide);
  std::uint32_t state = 1;
  // Noise, which a file system cannot compress.
  for (float& value : memory) value = static_cast<float>(state = state * 1664525U + 1013904223U);

  const std::vector<std::string> names{"plain", "replicated", "split on rows", "split on columns"};
  std::vector<std::vector<Times>> runs(names.size());
  for (int repeat = 0; repeat < repeats; ++repeat) {
    runs[0].push_back(plain(world, path, memory));
    for (int dim = -1; dim < 2; ++dim)
      runs[dim + 2].push_back(checkpoint(world, path, memory, dim));
  }
  if (!world.is_root()) return 0;

  fmt::print("{} MB on {} ranks, median of {}\n{:18}{:>9}{:>9}{:>8}\n", memory.size() * 4 / 1000000,
             world.size(), repeats, "", "write, s", "read, s", "ratio");
  bool met = true;
  for (int i = 0; i < length(runs); ++i) {
    std::ranges::sort(runs[i], {}, &Times::total);
    const Times median = runs[i][repeats / 2];
    const double ratio = median.total() / runs[0][repeats / 2].total();
    fmt::print("{:18}{:9.2f}{:9.2f}{:8.2f}\n", names[i], median.write, median.read, ratio);
    met = met && ratio <= kTarget;
  }
  fmt::print("the target, a ratio of at most {}, is {}\n", kTarget, met ? "met" : "missed");
  return met ? 0 : 1;
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  int status = 2;
  try {
    status = weft::benchmark({argv, argv + argc});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    MPI_Abort(MPI_COMM_WORLD, status);
  }
  MPI_Finalize();
  return status;
}
