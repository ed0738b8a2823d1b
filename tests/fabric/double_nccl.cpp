// NCCL over MPI, as strict as its documentation allows: a launch blocks the host until every peer
// has made the same one, a send holds up its stream until it is received, and a maximum drops NaN.

#include <fmt/format.h>
#include <mpi.h>
#include <nccl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <utility>

#include "fabric/double.hpp"
#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

struct ncclComm {
  std::string name;
  int rank = 0;
  std::vector<int> members;  // ranks of the world
  MPI_Comm ranks = MPI_COMM_NULL;
  std::shared_ptr<bool> last_finished = std::make_shared<bool>(true);
  std::atomic<bool> ended{false};
};

namespace weft::test::gpu {
namespace {

enum class Kind : std::uint8_t {
  all_reduce,
  reduce_scatter,
  all_gather,
  reduce,
  broadcast,
  send,
  receive
};
constexpr std::array kNames{"AllReduce", "ReduceScatter", "AllGather", "Reduce", "Broadcast"};

// Tags on MPI_COMM_WORLD, which the product leaves alone.
constexpr int kLaunchTag = 1;
constexpr int kFirstIdTag = 2;

struct Id {
  int maker = 0;
  int tag = 0;
};

struct Call {
  Kind kind;
  const void* from;
  void* to;
  std::size_t count;
  ncclDataType_t type;
  ncclRedOp_t op;
  int peer;  // or root
  ncclComm* comm;
  void* stream;

  DType dtype() const {
    if (type == ncclFloat32) return DType::f32;
    if (type == ncclFloat64) return DType::f64;
    if (type == ncclBfloat16) return DType::bf16;
    return type == ncclInt32 ? DType::i32 : DType::i64;
  }
  std::size_t bytes() const { return count * size_of(dtype()); }
  bool is_pairwise() const { return kind == Kind::send || kind == Kind::receive; }
  bool reduces() const {
    return kind == Kind::all_reduce || kind == Kind::reduce_scatter || kind == Kind::reduce;
  }

  // Whether a member's data reaches another.
  bool flows(int source, int target) const {
    if (kind == Kind::send) return source == comm->rank && target == peer;
    if (kind == Kind::receive) return source == peer && target == comm->rank;
    if (kind == Kind::broadcast) return source == peer;
    return kind != Kind::reduce || target == peer;
  }
};

struct Library {
  std::deque<ncclComm> communicators;  // kept, so that use after the end can be seen
  int ids = 0;
  int depth = 0;
  std::vector<Call> group;
  std::string last_error;
  std::shared_ptr<bool> last_begun = std::make_shared<bool>(true);
  std::shared_ptr<bool> last_finished = last_begun;
};

Library& library() {
  static Library instance;
  return instance;
}

ncclResult_t refuse(const std::string& reason) {
  library().last_error = reason;
  return ncclInvalidUsage;
}

bool is_broken() {
  static const char* const file = std::getenv("DOUBLE_FAULT_FILE");
  return file != nullptr && world_rank() == 0 && access(file, F_OK) == 0;
}

std::string receive_text(int source, int tag) {
  MPI_Status status{};
  run_until([&] {
    int arrived = 0;
    MPI_Iprobe(source, tag, MPI_COMM_WORLD, &arrived, &status);
    return arrived != 0;
  });
  int size = 0;
  MPI_Get_count(&status, MPI_CHAR, &size);
  std::string text(size, ' ');
  MPI_Recv(text.data(), size, MPI_CHAR, status.MPI_SOURCE, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  return text;
}

std::string check_buffers(const Call& call) {
  const std::size_t members = call.comm->members.size();
  const int me = call.comm->rank;
  const bool reads =
      call.kind != Kind::receive && (call.kind != Kind::broadcast || me == call.peer);
  const bool writes = call.kind != Kind::send && (call.kind != Kind::reduce || me == call.peer);
  const std::size_t read = call.bytes() * (call.kind == Kind::reduce_scatter ? members : 1);
  const std::size_t written = call.bytes() * (call.kind == Kind::all_gather ? members : 1);
  if ((reads && !on_device(call.from, read)) || (writes && !on_device(call.to, written))) {
    return "a buffer is not within the GPU's memory";
  }
  const auto* from = static_cast<const std::byte*>(call.from);
  const auto* to = static_cast<const std::byte*>(call.to);
  if (!reads || !writes || from + read <= to || to + written <= from) return "";
  const bool in_place =
      from + (read > written ? me * written : 0) == to + (written > read ? me * read : 0);
  return in_place ? "" : "the buffers overlap, but not as an in-place call's do";
}

// What this rank expects a peer to launch at this point, in words that both would choose.
std::map<int, std::string> describe(const std::vector<Call>& calls) {
  std::map<int, std::map<int, std::string>> parts;  // by peer, then by sender
  for (const Call& call : calls) {
    const std::vector<int>& members = call.comm->members;
    const std::string data =
        fmt::format("{} {} on {}", call.count, to_string(call.dtype()), call.comm->name);
    if (call.is_pairwise()) {
      const int sender = call.kind == Kind::send ? world_rank() : members[call.peer];
      parts[members[call.peer]][sender] += fmt::format("[{} sends {}]", sender, data);
      continue;
    }
    for (const int member : members) {
      if (member == world_rank()) continue;
      parts[member][-1] +=
          fmt::format("[{} of {}, {}, root {}]", kNames.at(static_cast<int>(call.kind)), data,
                      call.op == ncclSum ? "sum" : "max", call.peer);
    }
  }
  std::map<int, std::string> texts;
  for (const auto& [peer, by_sender] : parts) {
    texts[peer] = recording() ? "recorded " : "";
    for (const auto& part : by_sender) texts[peer] += part.second;
  }
  return texts;
}

// One line of messages joins two ranks, so this also checks the order across communicators.
ncclResult_t compare_with_peers(const std::vector<Call>& calls) {
  const std::map<int, std::string> texts = describe(calls);
  std::vector<MPI_Request> requests;
  for (const auto& [peer, text] : texts) {
    MPI_Isend(text.data(), length(text), MPI_CHAR, peer, kLaunchTag, MPI_COMM_WORLD,
              &requests.emplace_back());
  }
  ncclResult_t result = ncclSuccess;
  for (const auto& [peer, text] : texts) {
    const std::string theirs = receive_text(peer, kLaunchTag);
    if (theirs != text) result = refuse(fmt::format("{} meets {} of rank {}", text, theirs, peer));
  }
  MPI_Waitall(length(requests), requests.data(), MPI_STATUSES_IGNORE);
  return result;
}

template <class T>
void fold(const Call& call, const std::byte* terms) {
  const auto* all = reinterpret_cast<const T*>(terms);
  for (std::size_t i = 0; i < call.count; ++i) {
    T result = all[i];
    for (std::size_t member = 1; member < call.comm->members.size(); ++member) {
      const T term = all[member * call.count + i];
      if (call.op == ncclSum) {
        result += term;
      } else if (term > result || std::isnan(result)) {
        result = term;
      }
    }
    static_cast<T*>(call.to)[i] = result;
  }
}

// One run of a group on the GPU. Every rank sends its data straight to those that need it.
class Kernel {
 public:
  explicit Kernel(std::vector<Call> calls)
      : calls_(std::move(calls)),
        arrivals_(calls_.size()),
        previous_begun_(std::exchange(library().last_begun, begun_)),
        previous_finished_(std::exchange(library().last_finished, finished_)),
        own_previous_finished_(std::exchange(calls_[0].comm->last_finished, finished_)) {}

  bool advance() {
    if (calls_[0].comm->ended) return *begun_ = *finished_ = true;
    if (!*begun_) {
      if (!may_begin()) return false;
      *begun_ = true;
      for (int i = 0; i < length(calls_); ++i) post(calls_[i], arrivals_[i]);
    }
    int done = 0;
    if (!is_broken()) MPI_Testall(length(requests_), requests_.data(), &done, MPI_STATUSES_IGNORE);
    if (done == 0) return false;
    for (int i = 0; i < length(calls_); ++i) deliver(calls_[i], arrivals_[i]);
    return *finished_ = true;
  }

  // MPI may still write to the memory of one that was aborted.
  bool in_flight() const {
    return std::ranges::any_of(requests_, [](MPI_Request r) { return r != MPI_REQUEST_NULL; });
  }

 private:
  bool may_begin() const {
    int version = 0;
    ncclGetVersion(&version);
    const bool ordered =
        version >= NCCL_VERSION(2, 26, 0) && setting("NCCL_LAUNCH_ORDER_IMPLICIT", 0) != 0;
    if (!*own_previous_finished_) return false;
    if (ordered) return *previous_begun_;
    if (!*previous_finished_) violation("nothing orders the kernels of two communicators");
    return true;
  }

  void post(const Call& call, std::vector<std::byte>& arrivals) {
    const ncclComm& comm = *call.comm;
    const auto bytes = static_cast<int>(call.bytes());
    const bool many = call.reduces() || call.kind == Kind::all_gather;
    for (int other = 0; other < length(comm.members); ++other) {
      if (call.flows(other, comm.rank)) {
        arrivals.resize(call.bytes() * (many ? comm.members.size() : 1));
        MPI_Irecv(&arrivals[many ? other * call.bytes() : 0], bytes, MPI_BYTE, other, 0, comm.ranks,
                  &requests_.emplace_back());
      }
      if (call.flows(comm.rank, other)) {
        const std::size_t offset = call.kind == Kind::reduce_scatter ? other * call.bytes() : 0;
        MPI_Issend(static_cast<const std::byte*>(call.from) + offset, bytes, MPI_BYTE, other, 0,
                   comm.ranks, &requests_.emplace_back());
      }
    }
  }

  static void deliver(const Call& call, const std::vector<std::byte>& arrivals) {
    if (arrivals.empty()) return;
    if (!call.reduces()) {
      std::memcpy(call.to, arrivals.data(), arrivals.size());
      return;
    }
    with_type(call.dtype(), [&]<class T>(T) {
      if constexpr (std::is_arithmetic_v<T>) {
        fold<T>(call, arrivals.data());
      } else {
        violation("a reduction in bf16 loses precision");
      }
    });
  }

  std::vector<Call> calls_;
  std::vector<std::vector<std::byte>> arrivals_;  // of each call
  std::vector<MPI_Request> requests_;
  std::shared_ptr<bool> begun_ = std::make_shared<bool>(false);
  std::shared_ptr<bool> finished_ = std::make_shared<bool>(false);
  std::shared_ptr<bool> previous_begun_;
  std::shared_ptr<bool> previous_finished_;
  std::shared_ptr<bool> own_previous_finished_;  // on this communicator
};

ncclResult_t launch(const std::vector<Call>& calls) {
  if (calls.empty()) return ncclSuccess;
  const Call& first = calls.front();
  for (const Call& call : calls) {
    if (call.comm != first.comm || call.stream != first.stream) {
      return refuse("a group ties several communicators or streams together");
    }
    if (call.is_pairwise() != first.is_pairwise()) return refuse("a group mixes kinds of calls");
  }
  if (const ncclResult_t result = compare_with_peers(calls); result != ncclSuccess) return result;
  ++tally().launches;
  submit(first.stream, [calls]() -> Task {
    return [kernel = std::make_shared<Kernel>(calls)] {
      static std::vector<std::shared_ptr<Kernel>> aborted;
      if (!kernel->advance()) return false;
      if (kernel->in_flight()) aborted.push_back(kernel);
      return true;
    };
  });
  return ncclSuccess;
}

ncclResult_t add(const Call& call) {
  if (call.comm == nullptr || call.comm->ended) violation("a communicator is used after its end");
  if (call.count == 0) return refuse("a call is empty");
  if (call.peer < 0 || call.peer >= length(call.comm->members) ||
      (call.is_pairwise() && call.peer == call.comm->rank)) {
    return refuse("the peer or root is not another member");
  }
  if (const std::string fault = check_buffers(call); !fault.empty()) return refuse(fault);
  if (library().depth == 0) return launch({call});
  library().group.push_back(call);
  return ncclSuccess;
}

// The maker of the id hears from each member, and tells all of them who they are.
std::vector<int> meet(const Id& id, int size, int rank) {
  std::vector<int> members(size, -1);
  if (id.maker != world_rank()) {
    const std::array<int, 2> claim{rank, size};
    MPI_Send(claim.data(), 2, MPI_INT, id.maker, id.tag, MPI_COMM_WORLD);
    MPI_Recv(members.data(), size, MPI_INT, id.maker, id.tag + 1, MPI_COMM_WORLD,
             MPI_STATUS_IGNORE);
    return members;
  }
  members.at(rank) = world_rank();
  for (int heard = 1; heard < size; ++heard) {
    std::array<int, 2> claim{};
    MPI_Status status{};
    MPI_Recv(claim.data(), 2, MPI_INT, MPI_ANY_SOURCE, id.tag, MPI_COMM_WORLD, &status);
    if (claim[1] != size || members.at(claim[0]) >= 0)
      violation("members disagree about their places");
    members[claim[0]] = status.MPI_SOURCE;
  }
  for (const int member : members) {
    if (member != world_rank())
      MPI_Send(members.data(), size, MPI_INT, member, id.tag + 1, MPI_COMM_WORLD);
  }
  return members;
}

}  // namespace
}  // namespace weft::test::gpu

using namespace weft::test::gpu;

ncclResult_t ncclGetVersion(int* version) {
  *version = static_cast<int>(setting("DOUBLE_NCCL_VERSION", NCCL_VERSION(2, 28, 0)));
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  return result == ncclRemoteError ? "network error" : "invalid usage";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) { return library().last_error.c_str(); }

ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  const Id made{world_rank(), kFirstIdTag + 2 * library().ids++};
  std::memcpy(id->internal, &made, sizeof made);
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t* made, int size, ncclUniqueId unique, int rank) {
  Id id;
  std::memcpy(static_cast<void*>(&id), unique.internal, sizeof id);
  if (id.tag < kFirstIdTag) return refuse("the id does not come from ncclGetUniqueId");
  if (library().depth > 0 || recording()) return refuse("a communicator is made amid launches");
  ncclComm& comm = library().communicators.emplace_back();
  comm.name = fmt::format("communicator {}.{}", id.maker, id.tag);
  comm.rank = rank;
  comm.members = meet(id, size, rank);
  std::set<long> gpus;
  for (const int member : comm.members) gpus.insert(member % setting("DOUBLE_GPUS", 1 << 30));
  if (gpus.size() < comm.members.size()) return refuse("two members are on one GPU");
  MPI_Group world = MPI_GROUP_NULL;
  MPI_Group group = MPI_GROUP_NULL;
  MPI_Comm_group(MPI_COMM_WORLD, &world);
  MPI_Group_incl(world, size, comm.members.data(), &group);
  MPI_Comm_create_group(MPI_COMM_WORLD, group, 0, &comm.ranks);
  MPI_Group_free(&group);
  MPI_Group_free(&world);
  ++tally().communicators;
  *made = &comm;
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  run_until([comm] { return *comm->last_finished; });
  MPI_Comm_free(&comm->ranks);
  return ncclCommAbort(comm);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm->ended.exchange(true)) violation("a communicator ends twice");
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  if (comm->ended) violation("a communicator is polled after its end");
  *error = is_broken() ? ncclRemoteError : ncclSuccess;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++library().depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (library().depth == 0) return refuse("no group is open");
  return --library().depth > 0 ? ncclSuccess : launch(std::exchange(library().group, {}));
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add({Kind::all_reduce, from, to, count, type, op, 0, comm, stream});
}

ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type,
                               ncclRedOp_t op, ncclComm_t comm, cudaStream_t stream) {
  return add({Kind::reduce_scatter, from, to, count, type, op, 0, comm, stream});
}

ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type,
                           ncclComm_t comm, cudaStream_t stream) {
  return add({Kind::all_gather, from, to, count, type, ncclSum, 0, comm, stream});
}

ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return add({Kind::reduce, from, to, count, type, op, root, comm, stream});
}

ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root,
                           ncclComm_t comm, cudaStream_t stream) {
  return add({Kind::broadcast, from, to, count, type, ncclSum, root, comm, stream});
}

ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return add({Kind::send, from, nullptr, count, type, ncclSum, peer, comm, stream});
}

ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return add({Kind::receive, nullptr, to, count, type, ncclSum, peer, comm, stream});
}
