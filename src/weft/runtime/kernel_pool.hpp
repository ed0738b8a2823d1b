#pragma once

#include <map>
#include <memory>
#include <string>

#include "weft/ir/op.hpp"
#include "weft/kernels/kernel.hpp"

namespace weft {

// Makes one kernel for all equal calls, such as those of repeated blocks and of micro-batches, so
// that the kernels' memory and the time to make them do not grow with the repetitions.
class KernelPool {
 public:
  explicit KernelPool(const OpTable& ops) : ops_(ops) {}

  std::shared_ptr<kernels::Kernel> get(const Call& call);

 private:
  const OpTable& ops_;
  std::map<std::string, std::shared_ptr<kernels::Kernel>> kernels_;
};

}  // namespace weft
