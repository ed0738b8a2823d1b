#pragma once

#include <mpi.h>

#include <utility>
#include <vector>

namespace weft::comm {

// Throws Error, with MPI's own explanation, unless `status` is MPI_SUCCESS.
void check(int status, const char* call);

// Owns an MPI communicator. A new one inherits its parent's error handler.
class Communicator {
 public:
  // Collective over `parent`.
  static Communicator duplicate(MPI_Comm parent);
  // Collective over `parent`: the ranks that share memory with this one.
  static Communicator node_of(MPI_Comm parent);
  // Collective over `members` alone, and blocks until all of them arrive.
  static Communicator of_members(MPI_Comm parent, const std::vector<int>& members, int tag);

  Communicator(Communicator&& other) noexcept
      : handle_(std::exchange(other.handle_, MPI_COMM_NULL)) {}
  Communicator& operator=(Communicator&&) = delete;
  ~Communicator();

  MPI_Comm handle() const { return handle_; }
  int rank() const;
  int size() const;

 private:
  Communicator() = default;

  MPI_Comm handle_ = MPI_COMM_NULL;
};

}  // namespace weft::comm
