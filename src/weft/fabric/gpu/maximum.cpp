#include "weft/fabric/gpu/maximum.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "weft/comm/schedule.hpp"
#include "weft/kernels/device.hpp"
#include "weft/kernels/kernel.hpp"

namespace weft::fabric {
namespace {

// A map over flat arrays, whose last step is its result.
class FlatMap {
 public:
  FlatMap(Index count, DType dtype, int inputs, const std::vector<MapStep>& steps) {
    const TensorSpec array = TensorSpec::whole({count}, dtype);
    kernel_ = kernels::make_kernel({.kernel = "map",
                                    .inputs = std::vector(inputs, array),
                                    .outputs = {array},
                                    .map = {{count}, steps, {{inputs + length(steps) - 1}}}});
    workspace_ = kernels::Buffer(kernel_->workspace_bytes());
  }

  void run(std::span<void* const> inputs, void* output) {
    kernel_->run({inputs, {&output, 1}, workspace_.data()});
  }

 private:
  std::unique_ptr<kernels::Kernel> kernel_;
  kernels::Buffer workspace_;
};

class NanKeepingMaximum final : public comm::Transfer {
 public:
  NanKeepingMaximum(Index terms, Index results, DType dtype,
                    std::unique_ptr<comm::Transfer> maximum, std::unique_ptr<comm::Transfer> sum)
      : maximum_(std::move(maximum)),
        sum_(std::move(sum)),
        mark_(terms, dtype, 1, {{Fn::equal, {0, 0, -1}}, {Fn::constant}, {Fn::where, {1, 2, 0}}}),
        // Taking 0 away keeps the sign of a zero, which adding it would not.
        restore_(results, dtype, 2, {{Fn::sub, {0, 1, -1}}}),
        marks_(terms * size_of(dtype)),
        totals_(results * size_of(dtype)) {}

  void start(const void* input, void* output) override {
    output_ = output;
    mark_.run(std::array{const_cast<void*>(input)}, marks_.data());
    maximum_->start(input, output);
    sum_->start(marks_.data(), totals_.data());
  }

  void wait() override {
    maximum_->wait();
    sum_->wait();
    restore_.run(std::array<void*, 2>{output_, totals_.data()}, output_);
  }

 private:
  std::unique_ptr<comm::Transfer> maximum_;
  std::unique_ptr<comm::Transfer> sum_;
  FlatMap mark_;
  FlatMap restore_;
  kernels::Buffer marks_;
  kernels::Buffer totals_;
  void* output_ = nullptr;
};

}  // namespace

bool drops_nan(const Collective& collective) {
  return comm::reduces(collective) && collective.combiner == Combiner::max &&
         is_float(collective.dtype) && collective.group.size() > 1;
}

std::unique_ptr<comm::Transfer> keeping_nan(const Collective& collective, int rank,
                                            std::unique_ptr<comm::Transfer> maximum,
                                            std::unique_ptr<comm::Transfer> sum) {
  const Index results = collective.kind == Collective::Kind::all_reduce
                            ? collective.count
                            : comm::segment_of(collective.sends, rank).count;
  return std::make_unique<NanKeepingMaximum>(collective.count, results, collective.dtype,
                                             std::move(maximum), std::move(sum));
}

}  // namespace weft::fabric
