#include <vector>

#include "weft/base/error.hpp"
#include "weft/kernels/cpu/factories.hpp"
#include "weft/kernels/cpu/workers.hpp"

namespace weft::kernels::cpu {
namespace {

// The f32 stand-in for a bf16 tensor.
struct Twin {
  int tensor = 0;
  Index count = 0;
  std::size_t offset = 0;  // in the workspace
};

template <class From, class To>
void convert(const void* source, void* target, Index count) {
  const auto* from = static_cast<const From*>(source);
  auto* to = static_cast<To*>(target);
  parallel_parts("convert", count, [=](Range part, int) {
#pragma omp simd
    for (Index i = part.lo; i < part.hi; ++i) to[i] = static_cast<To>(from[i]);
  });
}

class Widened final : public Kernel {
 public:
  Widened(Call call, KernelFactory factory)
      : inputs_(call.inputs.size()), outputs_(call.outputs.size()) {
    input_twins_ = widen(call.inputs);
    output_twins_ = widen(call.outputs);
    inner_ = factory(call);
    if (!inner_) throw Error("oneDNN cannot run this '" + call.kernel + "'");
  }

  std::size_t workspace_bytes() const override { return twin_bytes_ + inner_->workspace_bytes(); }

  void run(const Launch& launch) override {
    auto* workspace = static_cast<std::byte*>(launch.workspace);
    std::copy(launch.inputs.begin(), launch.inputs.end(), inputs_.begin());
    std::copy(launch.outputs.begin(), launch.outputs.end(), outputs_.begin());
    for (const Twin& twin : input_twins_) {
      inputs_[twin.tensor] = workspace + twin.offset;
      convert<BFloat16, float>(launch.inputs[twin.tensor], inputs_[twin.tensor], twin.count);
    }
    for (const Twin& twin : output_twins_) outputs_[twin.tensor] = workspace + twin.offset;
    inner_->run({inputs_, outputs_, workspace + twin_bytes_, launch.seed, launch.step});
    for (const Twin& twin : output_twins_) {
      convert<float, BFloat16>(outputs_[twin.tensor], launch.outputs[twin.tensor], twin.count);
    }
  }

 private:
  std::vector<Twin> widen(std::vector<TensorSpec>& tensors) {
    std::vector<Twin> twins;
    for (int i = 0; i < length(tensors); ++i) {
      if (tensors[i].dtype != DType::bf16) continue;
      tensors[i].dtype = DType::f32;
      twins.push_back({i, volume(tensors[i].shape), twin_bytes_});
      twin_bytes_ += aligned(tensors[i].bytes());
    }
    return twins;
  }

  std::vector<void*> inputs_;
  std::vector<void*> outputs_;
  std::vector<Twin> input_twins_;
  std::vector<Twin> output_twins_;
  std::size_t twin_bytes_ = 0;
  std::unique_ptr<Kernel> inner_;
};

}  // namespace

std::unique_ptr<Kernel> make_widened(const Call& call, KernelFactory factory) {
  return std::make_unique<Widened>(call, factory);
}

}  // namespace weft::kernels::cpu
