#include "weft/kernels/stream.hpp"

#include <cstring>
#include <utility>

// Streams on the CPU, where all work is done at once.

namespace weft::kernels {

bool on_gpu() { return false; }

std::string device_identity() { return {}; }

PinnedBuffer::PinnedBuffer(std::size_t bytes) : size_(bytes) {
  const auto owner = std::make_shared<Buffer>(bytes);
  data_ = {owner, owner->data()};
}

Event::Event() = default;

bool Event::reached() const { return true; }

void Event::wait() const {}

Stream Stream::compute() { return {}; }

Stream Stream::create() { return {}; }

void Stream::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes > 0) std::memcpy(to, from, bytes);
}

void Stream::fill(void* device, unsigned char byte, std::size_t bytes) const {
  fill_bytes(device, byte, bytes);
}

void Stream::record(const Event& /*event*/) const {}

void Stream::wait(const Event& /*event*/) const {}

Recording::Recording(Work work) : work_(std::move(work)) {}

void Recording::replay(std::uint64_t step) { work_(&step); }

}  // namespace weft::kernels
