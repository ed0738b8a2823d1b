#include "weft/train/staging.hpp"

#include <cstring>

#include "weft/base/error.hpp"
#include "weft/passes/memory.hpp"
#include "weft/runtime/session.hpp"

namespace weft::train {
namespace {

std::size_t room_for(const Shard& shard) { return aligned(static_cast<Index>(shard.bytes())); }

}  // namespace

Staging::Staging(int outputs) : outputs_(outputs * sizeof(double)) {}

void Staging::begin(const Executable& program) {
  deliveries_.clear();
  filled_ = 0;
  if (!kernels::on_gpu()) return;
  std::size_t bytes = 0;
  for (const Shard& input : program.inputs()) bytes += room_for(input);
  if (bytes > on_host_.size()) on_host_ = kernels::PinnedBuffer(bytes);
  if (bytes > on_device_.size()) on_device_ = kernels::Buffer(bytes);
}

void Staging::put(const Shard& input, const void* values) {
  if (!kernels::on_gpu()) return kernels::copy_to_device(input.data, values, input.bytes());
  require(filled_ + input.bytes() <= on_host_.size(), "each input is staged once");
  std::memcpy(on_host_.data() + filled_, values, input.bytes());
  deliveries_.push_back({input.data, filled_, input.bytes()});
  filled_ += room_for(input);
}

void Staging::send() {
  if (deliveries_.empty()) return;
  upload_.copy(on_device_.data(), on_host_.data(), filled_);
  upload_.record(uploaded_);
  compute_.wait(uploaded_);
  for (const Delivery& delivery : deliveries_) {
    compute_.copy(delivery.input, on_device_.data() + delivery.offset, delivery.bytes);
  }
}

void Staging::fetch(const Executable& program) {
  require(program.outputs().size() * sizeof(double) <= outputs_.size(), "each output has room");
  std::byte* place = outputs_.data();
  for (const Shard& output : program.outputs()) {
    require(volume(output.global_shape) == 1, "a loss or metric is one number");
    if (output.is_source()) compute_.copy(place, output.data, size_of(output.dtype));
    place += sizeof(double);
  }
  compute_.record(fetched_);
}

std::vector<double> Staging::shares(Executable& program) const {
  program.wait_for(fetched_);
  std::vector<double> values;
  values.reserve(program.outputs().size());
  for (const Shard& output : program.outputs()) {
    const std::byte* place = outputs_.data() + values.size() * sizeof(double);
    values.push_back(output.is_source() ? load_element(output.dtype, place, 0) : 0);
  }
  return values;
}

}  // namespace weft::train
