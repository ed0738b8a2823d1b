#pragma once

#include <mpi.h>

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "weft/base/dtype.hpp"
#include "weft/comm/communicator.hpp"

namespace weft::comm {

// The ranks of a job, on a private duplicate of the communicator given, with the small blocking
// collectives on host memory that steer a run. They do not move a network's transfers along.
class World {
 public:
  explicit World(MPI_Comm communicator);
  World(const World&) = delete;
  World& operator=(const World&) = delete;

  int rank() const { return rank_; }
  int size() const { return size_; }
  bool is_root() const { return rank_ == 0; }
  MPI_Comm handle() const { return communicator_.handle(); }
  // For each rank, the number of its node, counted from 0.
  const std::vector<int>& nodes() const { return nodes_; }
  // This rank's place among those of its node.
  int local_rank() const;
  // The ranks of this node, this one included, that may run on this rank's cores.
  int core_sharers() const { return core_sharers_; }

  void barrier() const;
  void all_reduce(std::span<double> values, Combiner combiner) const;
  std::string broadcast(const std::string& text, int root = 0) const;
  std::vector<std::string> all_gather(const std::string& text) const;

  // Runs work that does not communicate. If it throws on any rank, every rank throws the lowest
  // such rank's error, as AgreedError or AgreedInputError (see agreed_error.hpp). An AgreedError
  // starts with "rank N: " unless every rank failed.
  void together(const std::function<void()>& work) const;

 private:
  Communicator communicator_;
  int rank_ = 0;
  int size_ = 1;
  int core_sharers_ = 1;
  std::vector<int> nodes_;
};

}  // namespace weft::comm
