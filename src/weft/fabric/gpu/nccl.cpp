#include "weft/fabric/gpu/nccl.hpp"

#include <fmt/core.h>
#include <nccl.h>

#include <cstdlib>
#include <exception>
#include <numeric>

#include "weft/base/error.hpp"
#include "weft/comm/world.hpp"
#include "weft/kernels/stream.hpp"

namespace weft::fabric {
namespace {

std::string explain(const char* what, ncclResult_t result) {
  const std::string detail = ncclGetLastError(nullptr);
  return fmt::format("{}: {}{}; NCCL_DEBUG=WARN shows more", what, ncclGetErrorString(result),
                     detail.empty() ? "" : " (" + detail + ")");
}

void check(ncclResult_t result, const char* what) {
  if (result != ncclSuccess) throw Error(explain(what, result));
}

// Kernels of two communicators can deadlock if GPUs start them in different orders. From 2.26 on,
// NCCL can keep them in the order of the host's calls. The user's setting wins.
bool ask_for_launch_order() {
  constexpr const char* kVariable = "NCCL_LAUNCH_ORDER_IMPLICIT";
  int version = 0;
  check(ncclGetVersion(&version), "NCCL cannot tell its version");
  if (version < NCCL_VERSION(2, 26, 0)) return false;
  setenv(kVariable, "1", 0);
  const char* value = std::getenv(kVariable);
  return value != nullptr && std::strtol(value, nullptr, 0) != 0;
}

ncclDataType_t type_of(DType dtype) {
  if (dtype == DType::f32) return ncclFloat32;
  if (dtype == DType::f64) return ncclFloat64;
  if (dtype == DType::bf16) return ncclBfloat16;
  return dtype == DType::i32 ? ncclInt32 : ncclInt64;
}

ncclResult_t enqueue(const NcclCall& call, const Nccl::Operands& operands, ncclComm_t ranks,
                     cudaStream_t stream) {
  using Kind = NcclCall::Kind;
  const std::size_t size = size_of(operands.dtype);
  const bool from_input = call.from.buffer == comm::Place::Buffer::input;
  const std::byte* from = (from_input ? operands.input : operands.output) + call.from.offset * size;
  std::byte* to = operands.output + call.to * size;
  const auto count = static_cast<std::size_t>(call.count);
  const ncclDataType_t type = type_of(operands.dtype);
  const ncclRedOp_t op = operands.combiner == Combiner::sum ? ncclSum : ncclMax;
  switch (call.kind) {
    case Kind::all_reduce:
      return ncclAllReduce(from, to, count, type, op, ranks, stream);
    case Kind::reduce_scatter:
      return ncclReduceScatter(from, to, count, type, op, ranks, stream);
    case Kind::all_gather:
      return ncclAllGather(from, to, count, type, ranks, stream);
    case Kind::reduce:
      return ncclReduce(from, to, count, type, op, call.peer, ranks, stream);
    case Kind::broadcast:
      return ncclBroadcast(from, to, count, type, call.peer, ranks, stream);
    case Kind::send:
      return ncclSend(from, count, type, call.peer, ranks, stream);
    case Kind::receive:
      break;
  }
  return ncclRecv(to, count, type, call.peer, ranks, stream);
}

}  // namespace

Nccl::Nccl(const comm::World& world)
    : ranks_(comm::Communicator::duplicate(world.handle())),
      orders_launches_(ask_for_launch_order()),
      exceptions_(std::uncaught_exceptions()) {
  comm::check(MPI_Comm_set_errhandler(ranks_.handle(), MPI_ERRORS_RETURN),
              "MPI_Comm_set_errhandler");
}

// Destroying a communicator may wait for its other members, so it goes in the order of the keys,
// and an exception, which they may not share, aborts instead.
Nccl::~Nccl() {
  if (failed_) return;
  const bool unwinding = std::uncaught_exceptions() > exceptions_;
  for (const auto& entry : communicators_) {
    unwinding ? ncclCommAbort(entry.second) : ncclCommDestroy(entry.second);
  }
}

// Every rank goes in the order of the keys, so the least key that is missing anywhere is the next
// one for all of its members.
void Nccl::open(const std::set<Key>& keys) {
  Group everyone(ranks_.size());
  std::iota(everyone.begin(), everyone.end(), 0);
  for (const Key& key : keys) {
    if (communicators_.contains(key)) continue;
    ncclComm* made = create(key.first.empty() ? everyone : key.first);
    const std::lock_guard lock(mutex_);
    communicators_[key] = made;
  }
}

ncclComm* Nccl::create(const Group& members) {
  const auto ranks = comm::Communicator::of_members(ranks_.handle(), members, 0);
  ncclUniqueId id{};
  if (ranks.rank() == 0) check(ncclGetUniqueId(&id), "NCCL cannot start");
  comm::check(MPI_Bcast(&id, sizeof id, MPI_BYTE, 0, ranks.handle()), "MPI_Bcast");
  ncclComm_t made = nullptr;
  check(ncclCommInitRank(&made, ranks.size(), id, ranks.rank()), "NCCL cannot connect the GPUs");
  return made;
}

void Nccl::launch(ncclComm* communicator, const std::vector<NcclCall>& calls,
                  const Operands& operands, const kernels::Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (failed_) throw Error(fault_);
  check(ncclGroupStart(), "ncclGroupStart failed");
  ncclResult_t result = ncclSuccess;
  for (const NcclCall& call : calls) {
    if (result != ncclSuccess) break;
    result = enqueue(call, operands, communicator, static_cast<cudaStream_t>(stream.native()));
  }
  const ncclResult_t ended = ncclGroupEnd();
  if (result == ncclSuccess) result = ended;
  if (result == ncclSuccess) return;
  fail(explain("NCCL cannot launch a collective", result));
  throw Error(fault_);
}

std::optional<std::string> Nccl::fault() {
  if (const std::unique_lock lock(mutex_, std::try_to_lock); lock) {
    for (const auto& entry : communicators_) {
      if (failed_) break;
      ncclResult_t state = ncclSuccess;
      const ncclResult_t asked = ncclCommGetAsyncError(entry.second, &state);
      if (asked != ncclSuccess) state = asked;
      if (state != ncclSuccess) fail(explain("NCCL has failed", state));
    }
  }
  return failed_ ? std::optional(fault_) : std::nullopt;
}

// An abort returns only when the graphs that use its communicator are gone, and freeing those waits
// for the kernels of all communicators. So each abort has a thread, which the destructor joins.
void Nccl::fail(const std::string& message) {
  fault_ = message;
  failed_ = true;
  for (const auto& entry : communicators_) {
    aborts_.push_back(
        std::async(std::launch::async, [ranks = entry.second] { ncclCommAbort(ranks); }));
  }
}

}  // namespace weft::fabric
