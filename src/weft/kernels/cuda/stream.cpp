#include "weft/kernels/stream.hpp"

#include <fmt/core.h>

#include <utility>

#include "weft/base/names.hpp"
#include "weft/kernels/cuda/runtime.hpp"
#include "weft/kernels/space.hpp"

namespace weft::kernels {
namespace {

using cuda::check;

cudaStream_t handle_of(const Stream& stream) { return static_cast<cudaStream_t>(stream.native()); }
cudaEvent_t handle_of(const Event& event) { return static_cast<cudaEvent_t>(event.native()); }

using Graph = std::unique_ptr<CUgraph_st, decltype(&cudaGraphDestroy)>;

// The stricter modes forbid cudaMalloc, which Kokkos calls for no bytes at each launch of teams.
Graph capture(cudaStream_t stream, const std::function<void()>& work) {
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
  cudaGraph_t graph = nullptr;
  try {
    work();
  } catch (...) {
    if (cudaStreamEndCapture(stream, &graph) == cudaSuccess) cudaGraphDestroy(graph);
    cudaGetLastError();
    throw;
  }
  check(cudaStreamEndCapture(stream, &graph), "recording a CUDA graph");
  return {graph, cudaGraphDestroy};
}

}  // namespace

PinnedBuffer::PinnedBuffer(std::size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  void* data = nullptr;
  const std::string call =
      fmt::format("pinning {} of host memory", format_bytes(static_cast<std::int64_t>(bytes)));
  check(cudaHostAlloc(&data, bytes, cudaHostAllocDefault), call.c_str());
  data_.reset(static_cast<std::byte*>(data), cudaFreeHost);
}

Event::Event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming), "cudaEventCreateWithFlags");
  handle_.reset(event, cudaEventDestroy);
}

bool Event::reached() const {
  const cudaError_t status = cudaEventQuery(handle_of(*this));
  if (status == cudaErrorNotReady) return false;
  check(status, "work on the GPU");
  return true;
}

void Event::wait() const { check(cudaEventSynchronize(handle_of(*this)), "work on the GPU"); }

Stream Stream::compute() {
  Stream stream;
  // Kokkos owns it.
  stream.handle_ = {std::shared_ptr<void>(), kokkos_stream()};
  return stream;
}

Stream Stream::create() {
  cudaStream_t handle = nullptr;
  check(cudaStreamCreateWithFlags(&handle, cudaStreamNonBlocking), "cudaStreamCreateWithFlags");
  Stream stream;
  stream.handle_.reset(handle, cudaStreamDestroy);
  return stream;
}

void Stream::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, handle_of(*this)), "cudaMemcpyAsync");
}

void Stream::fill(void* device, unsigned char byte, std::size_t bytes) const {
  if (bytes == 0) return;
  check(cudaMemsetAsync(device, byte, bytes, handle_of(*this)), "cudaMemsetAsync");
}

void Stream::record(const Event& event) const {
  check(cudaEventRecord(handle_of(event), handle_of(*this)), "cudaEventRecord");
}

void Stream::wait(const Event& event) const {
  check(cudaStreamWaitEvent(handle_of(*this), handle_of(event), cudaEventWaitDefault),
        "cudaStreamWaitEvent");
}

Recording::Recording(Work work) : work_(std::move(work)), step_(sizeof(std::uint64_t)) {
  const Graph graph = capture(handle_of(Stream::compute()),
                              [&] { work_(reinterpret_cast<const std::uint64_t*>(step_.data())); });
  cudaGraphExec_t launchable = nullptr;
  check(cudaGraphInstantiateWithFlags(&launchable, graph.get(), 0), "cudaGraphInstantiate");
  graph_.reset(launchable, cudaGraphExecDestroy);
}

void Recording::replay(std::uint64_t step) {
  gpu::write_word(reinterpret_cast<std::uint64_t*>(step_.data()), step);
  check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph_.get()), handle_of(Stream::compute())),
        "cudaGraphLaunch");
}

}  // namespace weft::kernels
