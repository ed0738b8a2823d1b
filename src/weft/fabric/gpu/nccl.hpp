#pragma once

#include <atomic>
#include <future>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "weft/comm/communicator.hpp"
#include "weft/fabric/gpu/launches.hpp"

struct ncclComm;

namespace weft::comm {
class World;
}

namespace weft::kernels {
class Stream;
}

namespace weft::fabric {

// A rank's NCCL communicators, and every call into the library. After any error from it, all of
// them are aborted, which ends the kernels that wait for other ranks.
class Nccl {
 public:
  // A group, or none for the whole job, and the number of one of its communicators.
  using Key = std::pair<Group, int>;

  struct Operands {
    DType dtype = DType::f32;
    Combiner combiner = Combiner::sum;
    const std::byte* input = nullptr;
    std::byte* output = nullptr;
  };

  // Collective over the world.
  explicit Nccl(const comm::World& world);
  Nccl(const Nccl&) = delete;
  Nccl& operator=(const Nccl&) = delete;
  // Any CUDA graph that holds a launch must be gone.
  ~Nccl();

  // Whether kernels of several communicators may be on different streams without risk of deadlock.
  bool orders_launches() const { return orders_launches_; }
  // Makes the communicators that are new. Each is collective over its members alone.
  void open(const std::set<Key>& keys);
  ncclComm* communicator(const Key& key) const { return communicators_.at(key); }

  void launch(ncclComm* communicator, const std::vector<NcclCall>& calls, const Operands& operands,
              const kernels::Stream& stream);
  // Polls for an asynchronous error. Any thread may call this, and it does not block.
  std::optional<std::string> fault();

 private:
  ncclComm* create(const Group& members);
  void fail(const std::string& message);

  comm::Communicator ranks_;
  bool orders_launches_;
  int exceptions_;

  // NCCL allows one thread at a time on a communicator.
  std::mutex mutex_;
  std::map<Key, ncclComm*> communicators_;
  std::vector<std::future<void>> aborts_;
  std::string fault_;  // constant once `failed_` is set
  std::atomic<bool> failed_{false};
};

}  // namespace weft::fabric
