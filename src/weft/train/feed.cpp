#include "weft/train/feed.hpp"

#include <algorithm>
#include <array>

#include "weft/base/error.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/session.hpp"

namespace weft::train {
namespace {

bool is_scalar(const Shard& shard) { return shard.global_shape.empty(); }

std::size_t bytes_of(const Shard& shard) { return shard.box.volume() * size_of(shard.dtype); }

template <class Named>
const Named& named(const std::vector<Named>& candidates, const std::string& name) {
  const auto found = std::ranges::find(candidates, name, &Named::name);
  require(found != candidates.end(), "every input of a program has a value");
  return *found;
}

// A program's floats follow `train.precision`, whatever dtype the deck gives an input.
void upload(const Shard& shard, DType dtype, const void* values) {
  if (dtype == shard.dtype) return kernels::copy_to_device(shard.data, values, bytes_of(shard));
  std::vector<std::byte> converted(bytes_of(shard));
  for (Index i = 0, count = shard.box.volume(); i < count; ++i) {
    store_element(shard.dtype, converted.data(), i, load_element(dtype, values, i));
  }
  kernels::copy_to_device(shard.data, converted.data(), converted.size());
}

}  // namespace

std::vector<io::InputBox> input_boxes(const Executable& program) {
  std::vector<io::InputBox> boxes;
  for (const Shard& shard : program.inputs()) {
    if (!is_scalar(shard)) boxes.push_back({shard.name, shard.box});
  }
  return boxes;
}

void feed_batch(Executable& program, const std::vector<InputSpec>& inputs,
                const io::Loader::Buffers& buffers) {
  std::size_t next = 0;
  for (const Shard& shard : program.inputs()) {
    if (is_scalar(shard)) continue;
    const DType dtype = named(inputs, shard.name).dtype;
    const auto& buffer = buffers.at(next++);
    require(buffer.size() >= shard.box.volume() * size_of(dtype), "a buffer fills its input");
    upload(shard, dtype, buffer.data());
  }
}

void feed_zeros(Executable& program) {
  for (const Shard& shard : program.inputs()) {
    if (!is_scalar(shard)) kernels::fill_bytes(shard.data, 0, bytes_of(shard));
  }
}

void feed_scalars(Executable& program, const std::vector<nn::StepScalar>& scalars) {
  for (const Shard& shard : program.inputs()) {
    if (is_scalar(shard)) upload(shard, DType::f64, &named(scalars, shard.name).value);
  }
}

std::vector<double> output_shares(const Executable& program) {
  std::vector<double> shares;
  for (const Shard& shard : program.outputs()) {
    require(volume(shard.global_shape) == 1, "a loss or metric is one number");
    double& share = shares.emplace_back(0);
    if (!shard.held || shard.replica != 0 || shard.box.empty()) continue;
    alignas(double) std::array<std::byte, sizeof(double)> element{};
    kernels::copy_to_host(element.data(), shard.data, size_of(shard.dtype));
    share = load_element(shard.dtype, element.data(), 0);
  }
  return shares;
}

}  // namespace weft::train
