#include <mpi.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <random>
#include <thread>
#include <utility>

#include "fabric/double.hpp"
#include "weft/kernels/kernel.hpp"
#include "weft/kernels/stream.hpp"

namespace weft::test::gpu {
namespace {

using Commands = std::vector<std::function<void()>>;
using Spans = std::map<const std::byte*, std::size_t>;

struct Queue {
  std::deque<Task> tasks;
  // In the recording being made:
  bool forked = false;
  long recorded = 0;
  long joined = 0;  // of those, the ones that the compute stream waits for
};

struct Mark {
  std::shared_ptr<bool> reached = std::make_shared<bool>(true);  // of the latest record
  long recording = 0;
  Queue* queue = nullptr;
  long position = 0;
};

struct Gpu {
  std::vector<std::shared_ptr<Queue>> queues{std::make_shared<Queue>()};
  std::shared_ptr<Queue> compute = queues.front();
  std::mt19937 random{static_cast<unsigned>(world_rank())};
  Commands* commands = nullptr;  // of the recording being made
  long recordings = 0;
  long queued_kernels = 0;
  bool in_task = false;
  Spans device_memory;
  Spans pinned_memory;

  ~Gpu() {
    if (setting("DOUBLE_TALLY", 0) == 0 || world_rank() != 0) return;
    std::printf("replays=%ld host_waits=%ld waits_with_backlog=%ld\n", tally().replays,
                tally().host_waits, tally().waits_with_backlog);
  }
};

Gpu& gpu() {
  static Gpu instance;
  return instance;
}

bool within(const Spans& spans, const void* data, std::size_t bytes) {
  const auto* first = static_cast<const std::byte*>(data);
  auto span = spans.upper_bound(first);
  if (span == spans.begin()) return false;
  --span;
  return first + bytes <= span->first + span->second;
}

void command(Queue& queue, const std::function<void()>& act) {
  if (!recording()) return act();
  if (!queue.forked) violation("a recording uses a stream that no event has forked from it");
  ++queue.recorded;
  gpu().commands->push_back(act);
}

void submit_work(void* stream, const std::function<void()>& work) {
  // What a kernel queues is part of that kernel, whose turn has come.
  if (gpu().in_task) return work();
  submit(stream, [work]() -> Task {
    return [work] {
      work();
      return true;
    };
  });
}

// Each stream goes as far as it can, but no further than the host needs.
bool sweep(const std::function<bool()>& condition) {
  if (recording()) violation("the host waits for the GPU while it makes a recording");
  std::vector<Queue*> order;
  for (const auto& queue : gpu().queues) {
    if (!queue->tasks.empty()) order.push_back(queue.get());
  }
  std::ranges::shuffle(order, gpu().random);
  gpu().in_task = true;
  for (Queue* queue : order) {
    while (!condition() && !queue->tasks.empty() && queue->tasks.front()())
      queue->tasks.pop_front();
  }
  gpu().in_task = false;
  return condition();
}

void block_until(const std::function<bool()>& condition) {
  if (gpu().in_task) return;
  if (recording()) violation("the host waits for the GPU while it makes a recording");
  if (!condition()) ++tally().host_waits;
  run_until(condition);
}

void finish_kernels() {
  block_until([] { return gpu().compute->tasks.empty(); });
}

// As cudaFree and cudaFreeHost do.
void finish_everything() {
  block_until([] {
    return std::ranges::all_of(gpu().queues, [](auto& queue) { return queue->tasks.empty(); });
  });
}

class QueuedKernel final : public kernels::Kernel {
 public:
  explicit QueuedKernel(std::unique_ptr<Kernel> kernel) : kernel_(std::move(kernel)) {}

  std::size_t workspace_bytes() const override { return kernel_->workspace_bytes(); }

  void run(const kernels::Launch& launch) override {
    if (gpu().in_task) return kernel_->run(launch);
    const std::vector<void*> inputs(launch.inputs.begin(), launch.inputs.end());
    const std::vector<void*> outputs(launch.outputs.begin(), launch.outputs.end());
    submit(gpu().compute.get(), [kernel = kernel_, launch, inputs, outputs]() -> Task {
      ++gpu().queued_kernels;
      return [kernel, launch, inputs, outputs] {
        const auto step = launch.replayed_step == nullptr ? launch.step : *launch.replayed_step;
        kernel->run({inputs, outputs, launch.workspace, launch.seed, step});
        --gpu().queued_kernels;
        return true;
      };
    });
  }

 private:
  std::shared_ptr<Kernel> kernel_;
};

}  // namespace

Tally& tally() {
  static Tally instance;
  return instance;
}

long setting(const char* variable, long fallback) {
  const char* text = std::getenv(variable);
  return text == nullptr ? fallback : std::strtol(text, nullptr, 10);
}

int world_rank() {
  static const int rank = [] {
    int mine = 0;
    MPI_Comm_rank(MPI_COMM_WORLD, &mine);
    return mine;
  }();
  return rank;
}

void violation(const std::string& what) {
  std::fprintf(stderr, "GPU double on rank %d: %s\n", world_rank(), what.c_str());
  std::abort();
}

bool recording() { return gpu().commands != nullptr; }

void submit(void* stream, const std::function<Task()>& make) {
  if (stream == nullptr) violation("work goes to the default stream");
  auto* queue = static_cast<Queue*>(stream);
  command(*queue, [queue, make] { queue->tasks.push_back(make()); });
}

void run_until(const std::function<bool()>& condition) {
  // A GPU goes on with what is queued while the host is held up in a recording.
  Commands* const commands = std::exchange(gpu().commands, nullptr);
  while (!condition() && !sweep(condition)) std::this_thread::yield();
  gpu().commands = commands;
}

bool on_device(const void* data, std::size_t bytes) {
  return within(gpu().device_memory, data, bytes);
}

// The linker sends the calls of a function in kernels/device.hpp or kernel.hpp to `name`, and
// those of `real_name` to the function itself.
#define WRAP(symbol, Result, name, parameters)              \
  Result real_##name parameters __asm__("__real_" #symbol); \
  Result name parameters __asm__("__wrap_" #symbol);        \
  Result name parameters

WRAP(_ZN4weft7kernels11make_kernelERKNS_4CallE, std::unique_ptr<kernels::Kernel>, make_kernel,
     (const Call& call)) {
  return std::make_unique<QueuedKernel>(real_make_kernel(call));
}

WRAP(_ZN4weft7kernels5fenceEv, void, fence, ()) { finish_kernels(); }

WRAP(_ZN4weft7kernels14copy_to_deviceEPvPKvm, void, copy_to_device,
     (void* to, const void* from, std::size_t bytes)) {
  finish_kernels();
  real_copy_to_device(to, from, bytes);
}

WRAP(_ZN4weft7kernels12copy_to_hostEPvPKvm, void, copy_to_host,
     (void* to, const void* from, std::size_t bytes)) {
  finish_kernels();
  real_copy_to_host(to, from, bytes);
}

WRAP(_ZN4weft7kernels10fill_bytesEPvhm, void, fill_bytes,
     (void* to, unsigned char byte, std::size_t bytes)) {
  finish_kernels();
  real_fill_bytes(to, byte, bytes);
}

WRAP(_ZN4weft7kernels6BufferC1Em, void, allocate, (kernels::Buffer * buffer, std::size_t bytes)) {
  if (recording()) violation("memory is allocated in a recording");
  real_allocate(buffer, bytes);
  if (bytes > 0) gpu().device_memory[buffer->data()] = bytes;
}

WRAP(_ZNK4weft7kernels6Buffer7ReleaseclEPSt4byte, void, release,
     (const void* deleter, std::byte* data)) {
  finish_everything();
  gpu().device_memory.erase(data);
  real_release(deleter, data);
}

}  // namespace weft::test::gpu

// These stand in for the whole of the CPU's kernels/stream.hpp, which is then not linked.
namespace weft::kernels {

namespace fake = test::gpu;

bool on_gpu() { return true; }

std::string device_identity() {
  return "GPU-" + std::to_string(fake::world_rank() % fake::setting("DOUBLE_GPUS", 1 << 30));
}

PinnedBuffer::PinnedBuffer(std::size_t bytes) : size_(bytes) {
  if (bytes == 0) return;
  data_.reset(new std::byte[bytes], [](std::byte* data) {
    fake::finish_everything();
    fake::gpu().pinned_memory.erase(data);
    delete[] data;
  });
  fake::gpu().pinned_memory[data_.get()] = bytes;
}

Event::Event() : handle_(std::make_shared<fake::Mark>()) {}

bool Event::reached() const {
  const auto* mark = static_cast<const fake::Mark*>(native());
  if (!fake::sweep([mark] { return *mark->reached; })) return false;
  if (fake::gpu().queued_kernels > 0) ++fake::tally().waits_with_backlog;
  return true;
}

void Event::wait() const {
  fake::block_until([mark = static_cast<const fake::Mark*>(native())] { return *mark->reached; });
}

Stream Stream::compute() {
  Stream stream;
  stream.handle_ = fake::gpu().compute;
  return stream;
}

Stream Stream::create() {
  ++fake::tally().side_streams;
  Stream stream;
  stream.handle_ = fake::gpu().queues.emplace_back(std::make_shared<fake::Queue>());
  return stream;
}

void Stream::copy(void* to, const void* from, std::size_t bytes) const {
  if (bytes == 0) return;
  for (const void* side : {static_cast<const void*>(to), from}) {
    if (fake::on_device(side, bytes) || fake::within(fake::gpu().pinned_memory, side, bytes))
      continue;
    fake::violation("a queued copy touches memory that is neither the GPU's nor pinned");
  }
  fake::submit_work(native(), [=] { std::memcpy(to, from, bytes); });
}

void Stream::fill(void* device, unsigned char byte, std::size_t bytes) const {
  if (bytes == 0) return;
  if (!fake::on_device(device, bytes)) fake::violation("a fill leaves the GPU's memory");
  fake::submit_work(native(), [=] { std::memset(device, byte, bytes); });
}

void Stream::record(const Event& event) const {
  auto* mark = static_cast<fake::Mark*>(event.native());
  fake::submit(native(), [mark]() -> fake::Task {
    mark->reached = std::make_shared<bool>(false);
    return [reached = mark->reached] { return *reached = true; };
  });
  mark->recording = fake::recording() ? fake::gpu().recordings : 0;
  mark->queue = static_cast<fake::Queue*>(native());
  mark->position = mark->queue->recorded;
}

void Stream::wait(const Event& event) const {
  const auto* mark = static_cast<const fake::Mark*>(event.native());
  auto* queue = static_cast<fake::Queue*>(native());
  if (mark->recording != (fake::recording() ? fake::gpu().recordings : 0)) {
    fake::violation("a stream waits for an event across the border of a recording");
  }
  if (fake::recording()) {
    queue->forked = true;
    if (queue == fake::gpu().compute.get()) {
      mark->queue->joined = std::max(mark->queue->joined, mark->position);
    }
  }
  fake::submit(queue,
               [mark]() -> fake::Task { return [reached = mark->reached] { return *reached; }; });
}

Recording::Recording(Work work) : work_(std::move(work)), step_(sizeof(std::uint64_t)) {
  fake::Gpu& gpu = fake::gpu();
  const auto commands = std::make_shared<fake::Commands>();
  for (const auto& queue : gpu.queues) {
    queue->forked = queue == gpu.compute;
    queue->recorded = queue->joined = 0;
  }
  ++gpu.recordings;
  gpu.commands = commands.get();
  work_(reinterpret_cast<const std::uint64_t*>(step_.data()));
  gpu.commands = nullptr;
  for (const auto& queue : gpu.queues) {
    if (queue == gpu.compute || queue->joined == queue->recorded) continue;
    fake::violation("a recording ends with work that is not joined to the compute stream");
  }
  graph_ = commands;
}

void Recording::replay(std::uint64_t step) {
  ++fake::tally().replays;
  fake::submit_work(Stream::compute().native(),
                    [place = step_.data(), step] { std::memcpy(place, &step, sizeof step); });
  for (const auto& act : *static_cast<const fake::Commands*>(graph_.get())) act();
}

}  // namespace weft::kernels
