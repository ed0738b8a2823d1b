#pragma once

#include <vector>

#include "weft/kernels/stream.hpp"

namespace weft {
class Executable;
struct Shard;
}  // namespace weft

namespace weft::train {

// One run's way into and out of a program, on which only `shares` waits for a GPU. With two of
// these in turn, a batch is uploaded while the step before still reads the program's inputs.
class Staging {
 public:
  explicit Staging(int outputs);

  // Starts on a run's inputs. The shares of this object's last run must have been taken.
  void begin(const Executable& program);
  // Takes an input's values, in its dtype, from any host memory.
  void put(const Shard& input, const void* values);
  // Queues their way into the program.
  void send();

  // Queues the way out for the outputs of the run just launched, each of which is one number.
  void fetch(const Executable& program);
  // Waits for them. Each is on one of the ranks that hold it and 0 on all others, so a sum over
  // the world gives every rank the exact values.
  std::vector<double> shares(Executable& program) const;

 private:
  struct Delivery {
    void* input = nullptr;
    std::size_t offset = 0;
    std::size_t bytes = 0;
  };

  kernels::Stream compute_ = kernels::Stream::compute();
  kernels::Stream upload_ = kernels::Stream::create();
  kernels::PinnedBuffer on_host_;
  kernels::Buffer on_device_;
  std::vector<Delivery> deliveries_;
  std::size_t filled_ = 0;
  kernels::Event uploaded_;
  kernels::PinnedBuffer outputs_;  // room for a double each
  kernels::Event fetched_;
};

}  // namespace weft::train
