#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>

#include "weft/kernels/device.hpp"

// Work that the host queues and does not wait for. On the CPU back end all of it is complete on
// return. Everything here needs a live Device, and throws Error when the GPU reports a fault.

namespace weft::kernels {

// Host memory that a GPU copies from and to without the host's help. Aligned to 64 bytes.
class PinnedBuffer {
 public:
  PinnedBuffer() = default;
  explicit PinnedBuffer(std::size_t bytes);

  std::byte* data() const { return data_.get(); }
  std::size_t size() const { return size_; }

 private:
  std::shared_ptr<std::byte> data_;
  std::size_t size_ = 0;
};

// A point in a stream. One that was never recorded counts as reached.
class Event {
 public:
  Event();

  bool reached() const;                           // does not block
  void wait() const;                              // blocks the host
  void* native() const { return handle_.get(); }  // a cudaEvent_t, or null on the CPU

 private:
  std::shared_ptr<void> handle_;
};

// A queue of work. Copies of a Stream or an Event stand for the same one.
class Stream {
 public:
  // The one that all kernels run on.
  static Stream compute();
  // A new one, which only events order against the others.
  static Stream create();

  // Each side is in a Buffer or a PinnedBuffer, and must stay untouched until the copy is done.
  void copy(void* to, const void* from, std::size_t bytes) const;
  void fill(void* device, unsigned char byte, std::size_t bytes) const;
  // Moves the event to the end of what is queued now.
  void record(const Event& event) const;
  // What is queued from now on starts after the event's latest record.
  void wait(const Event& event) const;
  void* native() const { return handle_.get(); }  // a cudaStream_t, or null on the CPU

 private:
  Stream() = default;

  std::shared_ptr<void> handle_;
};

// Work that is queued once and then launched many times as a whole: a CUDA graph. The CPU back end
// runs the work anew each time.
class Recording {
 public:
  // Queues work on the compute stream, and on other streams that events fork from it and join to
  // it. It passes its argument on as Launch::replayed_step. It must not allocate or wait for the
  // GPU, and must have run once before, since libraries set up their kernels at the first launch.
  using Work = std::function<void(const std::uint64_t* step)>;

  explicit Recording(Work work);

  // Queues the work on the compute stream.
  void replay(std::uint64_t step);

 private:
  Work work_;
  Buffer step_;
  std::shared_ptr<void> graph_;
};

}  // namespace weft::kernels
