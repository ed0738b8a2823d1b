#pragma once

#include <cstddef>
#include <string>

#include "weft/base/shape.hpp"

// Parallel loops on Kokkos' host execution space, behind a header that is quick to compile.

namespace weft::kernels::cpu {

int worker_count();

using WorkerFunction = void (*)(const void* context, Range part, int worker);
void run_workers(const std::string& label, Index count, WorkerFunction function,
                 const void* context);

// Cuts 0, ..., count - 1 into a range for each worker, and calls body(range, worker) on those that
// are not empty. Workers are numbered from 0 and fewer than both `count` and worker_count().
template <class Body>
void parallel_parts(const std::string& label, Index count, const Body& body) {
  const WorkerFunction call = [](const void* context, Range part, int worker) {
    (*static_cast<const Body*>(context))(part, worker);
  };
  run_workers(label, count, call, &body);
}

// Rounds the size of a part of a workspace up, so that the next part is aligned.
constexpr std::size_t aligned(Index bytes) {
  return static_cast<std::size_t>(ceil_div(bytes, 64) * 64);
}

}  // namespace weft::kernels::cpu
