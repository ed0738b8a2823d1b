#include "weft/kernels/gpu/sequence.hpp"

#include <algorithm>
#include <utility>

#include "weft/kernels/stream.hpp"

namespace weft::kernels::gpu {
namespace {

class Clear final : public Kernel {
 public:
  explicit Clear(Index bytes) : bytes_(static_cast<std::size_t>(bytes)) {}

  void run(const Launch& launch) override { stream_.fill(launch.outputs[0], 0, bytes_); }

 private:
  std::size_t bytes_;
  Stream stream_ = Stream::compute();
};

}  // namespace

void* Place::address(const Launch& launch) const {
  void* start = launch.workspace;
  if (kind == Kind::input) start = launch.inputs[index];
  if (kind == Kind::output) start = launch.outputs[index];
  return static_cast<std::byte*>(start) + offset;
}

Place Sequence::reserve(Index elements, DType dtype) {
  constexpr Index kAlignment = 256;
  const Place place{.offset = static_cast<Index>(reserved_bytes_)};
  const Index bytes = elements * static_cast<Index>(size_of(dtype));
  reserved_bytes_ += static_cast<std::size_t>(ceil_div(bytes, kAlignment) * kAlignment);
  return place;
}

void Sequence::add(std::shared_ptr<Kernel> kernel, std::vector<Place> inputs,
                   std::vector<Place> outputs) {
  inner_bytes_ = std::max(inner_bytes_, kernel->workspace_bytes());
  const std::size_t count = inputs.size();
  inputs.insert(inputs.end(), outputs.begin(), outputs.end());
  steps_.push_back(
      {std::move(kernel), std::move(inputs), count, std::vector<void*>(count + outputs.size())});
}

void Sequence::add_clear(Place place, Index bytes) {
  add(std::make_unique<Clear>(bytes), {}, {place});
}

void Sequence::run(const Launch& launch) {
  Launch inner = launch;
  inner.workspace = static_cast<std::byte*>(launch.workspace) + reserved_bytes_;
  for (Step& step : steps_) {
    std::ranges::transform(step.places, step.pointers.begin(),
                           [&](const Place& place) { return place.address(launch); });
    inner.inputs = std::span(step.pointers).first(step.inputs);
    inner.outputs = std::span(step.pointers).subspan(step.inputs);
    step.kernel->run(inner);
  }
}

}  // namespace weft::kernels::gpu
