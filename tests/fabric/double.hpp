#pragma once

#include <cstddef>
#include <functional>
#include <string>

// A double of a GPU and of NCCL, which takes the place of both at link time. Kernels are the
// CPU's. Nothing runs when it is queued: the streams move only while the host waits, and in random
// order, so a missing event or a buffer that is reused too early gives a wrong result.
//
// It reads these variables:
//   DOUBLE_GPUS          how many GPUs the ranks share; by default each has its own
//   DOUBLE_NCCL_VERSION  as ncclGetVersion gives it
//   DOUBLE_FAULT_FILE    rank 0's network fails once this file exists
//   DOUBLE_TALLY         if set, rank 0 prints some of its Tally when the process ends
namespace weft::test::gpu {

struct Tally {
  long communicators = 0;
  long launches = 0;      // NCCL groups that the host has launched or recorded
  long side_streams = 0;  // that the code has made
  long replays = 0;
  long host_waits = 0;          // on which the host blocked, unable to poll NCCL
  long waits_with_backlog = 0;  // polls that ended with kernels still queued behind their event
};

Tally& tally();
long setting(const char* variable, long fallback);
int world_rank();

// For misuse that a real GPU would answer with a hang or with wrong values.
[[noreturn]] void violation(const std::string& what);

// Called until it returns true, and holds up its stream until then.
using Task = std::function<bool()>;

// Queues the task that `make` returns, at once or with each replay of the recording being made.
void submit(void* stream, const std::function<Task()>& make);
bool recording();
// Lets the streams move until the condition holds.
void run_until(const std::function<bool()>& condition);

// Whether the bytes lie within one live Buffer.
bool on_device(const void* data, std::size_t bytes);

}  // namespace weft::test::gpu
