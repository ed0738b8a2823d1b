#include "weft/kernels/backend.hpp"

#include <array>
#include <string_view>

#include "weft/base/error.hpp"
#include "weft/kernels/cpu/factories.hpp"
#include "weft/ops/epilogue.hpp"

namespace weft::kernels {
namespace {

struct Entry {
  std::string_view kernel;
  cpu::KernelFactory make;
};

constexpr std::array kEntries{
    Entry{"matmul", cpu::make_matmul},
    Entry{"conv", cpu::make_convolution},
    Entry{"conv_grad_input", cpu::make_convolution},
    Entry{"conv_grad_weight", cpu::make_convolution},
    Entry{"max_pool", cpu::make_pooling},
    Entry{"max_pool_grad", cpu::make_pooling},
    Entry{"sum_pool", cpu::make_pooling},
    Entry{"sum_pool_grad", cpu::make_pooling},
    Entry{"attention", cpu::make_attention},
    Entry{"attention_grad", cpu::make_attention},
    Entry{"recurrent", cpu::make_recurrent},
    Entry{"recurrent_grad", cpu::make_recurrent},
};

}  // namespace

int team_lanes() { return 1; }

std::unique_ptr<Kernel> make_backend_kernel(const Call& call) {
  for (const Entry& entry : kEntries) {
    if (entry.kernel != call.kernel) continue;
    if (call.outputs.at(0).dtype != DType::bf16 || has_epilogue(call)) {
      if (auto kernel = entry.make(call)) return kernel;
    }
    return cpu::make_widened(call, entry.make);
  }
  throw Error("the CPU back end has no kernel '" + call.kernel + "'");
}

}  // namespace weft::kernels
