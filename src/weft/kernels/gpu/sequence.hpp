#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "weft/kernels/kernel.hpp"

namespace weft::kernels::gpu {

// The memory of a tensor within a launch.
struct Place {
  enum class Kind : std::uint8_t { input, output, scratch };

  Kind kind = Kind::scratch;
  int index = 0;
  Index offset = 0;  // in bytes

  static Place input(int index) { return {Kind::input, index}; }
  static Place output(int index) { return {Kind::output, index}; }
  Place operator+(Index bytes) const { return {kind, index, offset + bytes}; }
  void* address(const Launch& launch) const;
};

// A kernel made of others, which run in turn and pass values through the workspace.
class Sequence final : public Kernel {
 public:
  // Room in the workspace.
  Place reserve(Index elements, DType dtype);
  void add(std::shared_ptr<Kernel> kernel, std::vector<Place> inputs, std::vector<Place> outputs);
  void add_clear(Place place, Index bytes);

  std::size_t workspace_bytes() const override { return reserved_bytes_ + inner_bytes_; }
  void run(const Launch& launch) override;

 private:
  struct Step {
    std::shared_ptr<Kernel> kernel;
    std::vector<Place> places;  // the inputs, then the outputs
    std::size_t inputs;
    std::vector<void*> pointers;
  };

  std::vector<Step> steps_;
  std::size_t reserved_bytes_ = 0;
  std::size_t inner_bytes_ = 0;
};

}  // namespace weft::kernels::gpu
