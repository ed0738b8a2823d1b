#include "weft/train/residuals.hpp"

#include <fmt/core.h>

#include "weft/base/names.hpp"
#include "weft/comm/world.hpp"
#include "weft/io/pieces.hpp"
#include "weft/kernels/device.hpp"
#include "weft/nn/compression.hpp"

namespace weft::train {
namespace {

// Null unless the tensor may have a row for each worker.
const io::TensorShard* parameter_of(const io::TensorShard& tensor,
                                    const std::vector<io::TensorShard>& state) {
  if (!is_residual(tensor) && !tensor.name.ends_with(nn::kMomentumBuffer)) return nullptr;
  const std::string name = tensor.name.substr(0, tensor.name.rfind(':'));
  const auto found = std::ranges::find(state, name, &io::TensorShard::name);
  return found == state.end() ? nullptr : &*found;
}

bool has_rows_of(const Shape& shape, const Shape& row) {
  return !shape.empty() && Shape(shape.begin() + 1, shape.end()) == row;
}

// The ranks share the rows, so that none holds them all.
std::vector<double> sum_of_rows(const comm::World& world, const std::string& file,
                                const io::StoredTensor& stored, const Shape& row) {
  io::TensorShard own{stored.name,  stored.section,  DType::f64,
                      stored.shape, world.is_root(), Box::whole(stored.shape)};
  if (stored.shape != row) {
    own.box.ranges[0] = even_part(own.box.ranges[0], world.size(), world.rank());
    own.held = true;
  }
  std::vector<double> values(own.held ? own.box.volume() : 0);
  own.data = values.data();
  io::read_checkpoint(world, file, {own}, io::host_copy);
  std::vector<double> sum(volume(row));
  for (std::size_t i = 0; i < values.size(); ++i) sum[i % sum.size()] += values[i];
  world.all_reduce(sum, Combiner::sum);
  return sum;
}

void fill_with_share(const io::TensorShard& tensor, const std::vector<double>& sum) {
  if (!tensor.held) return;
  const auto elements = static_cast<Index>(sum.size());
  const Index rows = volume(tensor.global_shape) / elements;
  std::vector<std::byte> values(tensor.box.volume() * size_of(tensor.dtype));
  io::for_each_run(tensor.box, tensor.global_shape, [&](Index global, Index local, Index count) {
    for (Index i = 0; i < count; ++i) {
      store_element(tensor.dtype, values.data(), local + i,
                    sum[(global + i) % elements] / static_cast<double>(rows));
    }
  });
  kernels::copy_to_device(tensor.data, values.data(), values.size());
}

}  // namespace

bool is_residual(const io::TensorShard& tensor) { return tensor.name.ends_with(nn::kResidual); }

std::vector<std::string> load_for_workers(const comm::World& world, const std::string& file,
                                          const io::Contents& contents,
                                          const std::vector<io::TensorShard>& state) {
  std::vector<std::string> lines;
  const auto note = [&](const std::string& line) {
    if (!contains(lines, line)) lines.push_back(line);
  };
  std::vector<io::TensorShard> as_stored;
  for (const io::TensorShard& tensor : state) {
    const auto stored = std::ranges::find(contents.tensors, tensor.name, &io::StoredTensor::name);
    const bool present = stored != contents.tensors.end();
    const io::TensorShard* parameter = parameter_of(tensor, state);
    if (!present && is_residual(tensor)) {
      fill_with_share(tensor, {0});
      note("compression starts with residuals of 0");
    } else if (present && parameter != nullptr && stored->shape != tensor.global_shape &&
               (stored->shape == parameter->global_shape ||
                has_rows_of(stored->shape, parameter->global_shape))) {
      fill_with_share(tensor, sum_of_rows(world, file, *stored, parameter->global_shape));
      if (!is_residual(tensor)) continue;
      note(fmt::format("the residuals of {} worker{} are shared out among {}", stored->shape[0],
                       plural(stored->shape[0]), tensor.global_shape[0]));
    } else {
      as_stored.push_back(tensor);
    }
  }
  io::read_checkpoint(world, file, as_stored, kernels::copy_to_device);
  for (const io::StoredTensor& stored : contents.tensors) {
    if (stored.name.ends_with(nn::kResidual) &&
        std::ranges::count(state, stored.name, &io::TensorShard::name) == 0) {
      note("the residuals of gradients that are no longer compressed are dropped");
    }
  }
  return lines;
}

}  // namespace weft::train
