#pragma once

#include <cstddef>
#include <memory>
#include <string>

namespace weft::kernels {

// Keeps Kokkos initialised while it lives, unless the application did that already. Kokkos and
// oneDNN get one thread count: this rank's share of the cores that it may run on, or
// OMP_NUM_THREADS if that is set. With a serial Kokkos it is 1.
class Device {
 public:
  // `sharers` ranks, this one included, may run on the same cores. The CUDA back end takes GPU
  // `local_rank` (the rank within its node) modulo those that it sees, or throws Error.
  explicit Device(int sharers = 1, int local_rank = 0);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

 private:
  bool owns_kokkos_ = false;
};

std::string describe_device();  // "Kokkos Serial, oneDNN 2.6.3, 1 thread"
bool has_fast_bf16();
// Whether the CUDA back end is linked in. This needs no Device.
bool on_gpu();
// The GPU's UUID, which ranks that share a GPU have in common. Empty on the CPU.
std::string device_identity();

// Memory that kernels work in, aligned to 64 bytes and not initialised. Throws Error if there is
// not enough.
class Buffer {
 public:
  Buffer() = default;
  explicit Buffer(std::size_t bytes);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }

 private:
  struct Release {
    void operator()(std::byte* data) const;
  };

  std::unique_ptr<std::byte, Release> data_;
  std::size_t size_ = 0;
};

// These are ordered after the kernels launched so far, and complete on return.
void copy_to_device(void* device, const void* host, std::size_t bytes);
void copy_to_host(void* host, const void* device, std::size_t bytes);
void fill_bytes(void* device, unsigned char byte, std::size_t bytes);
// Waits for all kernels, before memory is handed to a collective.
void fence();

}  // namespace weft::kernels
