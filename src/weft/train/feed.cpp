#include "weft/train/feed.hpp"

#include <algorithm>

#include "weft/base/error.hpp"
#include "weft/kernels/stream.hpp"
#include "weft/runtime/session.hpp"

namespace weft::train {
namespace {

bool is_scalar(const Shard& shard) { return shard.global_shape.empty(); }

template <class Named>
const Named& named(const std::vector<Named>& candidates, const std::string& name) {
  const auto found = std::ranges::find(candidates, name, &Named::name);
  require(found != candidates.end(), "every input of a program has a value");
  return *found;
}

// A program's floats follow `train.precision`, whatever dtype the deck gives an input.
void feed(const Shard& shard, DType dtype, const void* values, const Upload& upload) {
  if (dtype == shard.dtype) return upload(shard, values);
  std::vector<std::byte> converted(shard.bytes());
  for (Index i = 0, count = shard.box.volume(); i < count; ++i) {
    store_element(shard.dtype, converted.data(), i, load_element(dtype, values, i));
  }
  upload(shard, converted.data());
}

}  // namespace

std::vector<io::InputBox> input_boxes(const Executable& program) {
  std::vector<io::InputBox> boxes;
  for (const Shard& shard : program.inputs()) {
    if (!is_scalar(shard)) boxes.push_back({shard.name, shard.box});
  }
  return boxes;
}

void upload_now(const Shard& input, const void* values) {
  kernels::copy_to_device(input.data, values, input.bytes());
}

void feed_batch(Executable& program, const std::vector<InputSpec>& inputs,
                const io::Loader::Buffers& buffers, const Upload& upload) {
  std::size_t next = 0;
  for (const Shard& shard : program.inputs()) {
    if (is_scalar(shard)) continue;
    const DType dtype = is_lengths_name(shard.name) ? shard.dtype : named(inputs, shard.name).dtype;
    const auto& buffer = buffers.at(next++);
    require(buffer.size() >= shard.box.volume() * size_of(dtype), "a buffer fills its input");
    feed(shard, dtype, buffer.data(), upload);
  }
}

void feed_zeros(Executable& program) {
  for (const Shard& shard : program.inputs()) {
    kernels::Stream::compute().fill(shard.data, 0, shard.bytes());
  }
}

void feed_scalars(Executable& program, const std::vector<nn::StepScalar>& scalars,
                  const Upload& upload) {
  for (const Shard& shard : program.inputs()) {
    if (is_scalar(shard)) feed(shard, DType::f64, &named(scalars, shard.name).value, upload);
  }
}

}  // namespace weft::train
