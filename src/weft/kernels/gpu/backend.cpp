#include "weft/kernels/backend.hpp"

#include <array>
#include <string_view>

#include "weft/base/error.hpp"
#include "weft/kernels/gpu/parts.hpp"
#include "weft/kernels/gpu/sequence.hpp"
#include "weft/kernels/makers.hpp"

namespace weft::kernels {
namespace {

struct Entry {
  std::string_view kernel;
  std::unique_ptr<Kernel> (*make)(const Call&);
};

constexpr std::array kEntries{
    Entry{"matmul", gpu::make_matmul},
    Entry{"conv", gpu::make_convolution},
    Entry{"conv_grad_input", gpu::make_convolution},
    Entry{"conv_grad_weight", gpu::make_convolution},
    Entry{"max_pool", gpu::make_pooling},
    Entry{"max_pool_grad", gpu::make_pooling},
    Entry{"sum_pool", gpu::make_pooling},
    Entry{"sum_pool_grad", gpu::make_pooling},
    Entry{"attention", gpu::make_attention},
    Entry{"attention_grad", gpu::make_attention},
    Entry{"recurrent", gpu::make_recurrent},
    Entry{"recurrent_grad", gpu::make_recurrent},
};

}  // namespace

std::unique_ptr<Kernel> make_backend_kernel(const Call& call) {
  for (const Entry& entry : kEntries) {
    if (entry.kernel == call.kernel) return entry.make(call);
  }
  throw Error("the GPU back end has no kernel '" + call.kernel + "'");
}

int team_lanes() { return 64; }

void set_backend_threads(int /*threads*/) {}

std::unique_ptr<Kernel> make_copy(const Call& call) {
  const TensorSpec& output = call.outputs.at(0);
  auto sequence = std::make_unique<gpu::Sequence>();
  if (call.attrs.flag("clear")) sequence->add_clear(gpu::Place::output(0), output.bytes());
  for (const StridedCopy& copy : call.copies) {
    require(size_of(call.inputs.at(copy.input).dtype) == size_of(output.dtype),
            "a copy keeps the size of its elements");
    if (volume(copy.shape) == 0) continue;
    sequence->add(gpu::make_block_copy(copy, output.dtype, output.dtype),
                  {gpu::Place::input(copy.input)}, {gpu::Place::output(0)});
  }
  return sequence;
}

}  // namespace weft::kernels
