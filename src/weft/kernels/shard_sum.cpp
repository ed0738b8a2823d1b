#include <algorithm>
#include <cstddef>

#include "weft/kernels/makers.hpp"

namespace weft::kernels {
namespace {

// Two maps: one sums the rows into the start of the workspace, and one spreads that sum.
class ShardSumKernel final : public Kernel {
 public:
  explicit ShardSumKernel(const Call& call) {
    const TensorSpec& x = call.inputs.at(0);
    TensorSpec total = x;
    total.shape.at(0) = 1;
    total_bytes_ = static_cast<std::size_t>(ceil_div(total.bytes(), 64) * 64);
    sum_ = make_map({.inputs = {x}, .outputs = {total}, .map = {x.shape, {}, {{0, true}}}});
    spread_ = make_map({.inputs = {total}, .outputs = call.outputs, .map = {x.shape, {}, {{0}}}});
  }

  std::size_t workspace_bytes() const override {
    return total_bytes_ + std::max(sum_->workspace_bytes(), spread_->workspace_bytes());
  }

  void run(const Launch& launch) override {
    void* const total[] = {launch.workspace};
    void* const rest = static_cast<std::byte*>(launch.workspace) + total_bytes_;
    sum_->run({launch.inputs, total, rest});
    spread_->run({total, launch.outputs, rest});
  }

 private:
  std::size_t total_bytes_;
  std::unique_ptr<Kernel> sum_;
  std::unique_ptr<Kernel> spread_;
};

}  // namespace

std::unique_ptr<Kernel> make_shard_sum(const Call& call) {
  return std::make_unique<ShardSumKernel>(call);
}

}  // namespace weft::kernels
