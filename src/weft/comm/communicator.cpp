#include "weft/comm/communicator.hpp"

#include <array>
#include <string>

#include "weft/base/error.hpp"
#include "weft/base/shape.hpp"

namespace weft::comm {
namespace {

struct GroupHandle {
  GroupHandle() = default;
  GroupHandle(const GroupHandle&) = delete;
  GroupHandle& operator=(const GroupHandle&) = delete;
  ~GroupHandle() {
    if (handle != MPI_GROUP_NULL) MPI_Group_free(&handle);
  }

  MPI_Group handle = MPI_GROUP_NULL;
};

}  // namespace

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int size = 0;
  MPI_Error_string(status, text.data(), &size);
  throw Error(std::string(call) + " failed: " + text.data());
}

Communicator Communicator::duplicate(MPI_Comm parent) {
  Communicator made;
  check(MPI_Comm_dup(parent, &made.handle_), "MPI_Comm_dup");
  return made;
}

Communicator Communicator::node_of(MPI_Comm parent) {
  Communicator made;
  check(MPI_Comm_split_type(parent, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &made.handle_),
        "MPI_Comm_split_type");
  return made;
}

Communicator Communicator::of_members(MPI_Comm parent, const std::vector<int>& members, int tag) {
  GroupHandle all;
  GroupHandle some;
  check(MPI_Comm_group(parent, &all.handle), "MPI_Comm_group");
  check(MPI_Group_incl(all.handle, length(members), members.data(), &some.handle),
        "MPI_Group_incl");
  Communicator made;
  check(MPI_Comm_create_group(parent, some.handle, tag, &made.handle_), "MPI_Comm_create_group");
  return made;
}

Communicator::~Communicator() {
  int finalized = 0;
  MPI_Finalized(&finalized);
  if (handle_ != MPI_COMM_NULL && finalized == 0) MPI_Comm_free(&handle_);
}

int Communicator::rank() const {
  int rank = 0;
  check(MPI_Comm_rank(handle_, &rank), "MPI_Comm_rank");
  return rank;
}

int Communicator::size() const {
  int size = 0;
  check(MPI_Comm_size(handle_, &size), "MPI_Comm_size");
  return size;
}

}  // namespace weft::comm
