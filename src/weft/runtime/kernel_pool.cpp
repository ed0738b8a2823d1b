#include "weft/runtime/kernel_pool.hpp"

#include <fmt/format.h>

#include <array>
#include <string_view>

namespace weft {
namespace {

// These do not look at where their shards lie in the global tensors.
constexpr std::array<std::string_view, 5> kUnplaced{"map", "copy", "matmul", "norm", "norm_grad"};

// A text that two calls share only if one kernel can serve both.
std::string key_of(const Call& call) {
  std::string key = call.kernel + to_string(call.attrs) + to_string(call.map.shape);
  for (const auto* tensors : {&call.inputs, &call.outputs}) {
    key += '|';
    for (const TensorSpec& tensor : *tensors) {
      key += fmt::format("{} {} {}", to_string(tensor.dtype), to_string(tensor.shape),
                         tensor.channels_last);
      if (!contains(kUnplaced, call.kernel))
        key += to_string(tensor.offset) + to_string(tensor.global_shape);
    }
  }
  for (const auto& [fn, args, value] : call.map.steps) {
    key += fmt::format("({} {} {})", to_string(fn), fmt::join(args, " "), value);
  }
  for (const auto& [source, reduced, combiner] : call.map.outputs) {
    key += fmt::format("<{} {} {}>", source, reduced, static_cast<int>(combiner));
  }
  for (const auto& [input, shape, from, from_strides, to, to_strides] : call.copies) {
    key += fmt::format("({} {} {} {} {} {})", input, to_string(shape), from,
                       to_string(from_strides), to, to_string(to_strides));
  }
  return key;
}

}  // namespace

std::shared_ptr<kernels::Kernel> KernelPool::get(const Call& call) {
  std::shared_ptr<kernels::Kernel>& kernel = kernels_[key_of(call)];
  if (kernel) return kernel;
  const OpDef* op = ops_.find(call.kernel);
  kernel = op != nullptr && op->make_kernel ? op->make_kernel(call) : kernels::make_kernel(call);
  return kernel;
}

}  // namespace weft
