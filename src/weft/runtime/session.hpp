#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"
#include "weft/compile/request.hpp"
#include "weft/ops/emit.hpp"

namespace weft {

struct Deck;
class OpTable;
struct Timeline;
namespace comm {
class World;
}
namespace kernels {
class Event;
}

// This rank's part of a global tensor: dense, row-major and in device memory.
struct Shard {
  std::string name;
  DType dtype = DType::f32;
  Shape global_shape;
  bool held = false;  // false on a rank outside the tensor's mesh; `box` may also be empty
  Box box;
  // `replicas` ranks hold this same box, and this one is number `replica` of them.
  int replica = 0;
  int replicas = 1;
  void* data = nullptr;

  std::size_t bytes() const { return box.volume() * size_of(dtype); }
  // Whether this is the one rank that speaks for the box.
  bool is_source() const { return held && replica == 0 && !box.empty(); }
};

struct StateShard : Shard {
  ops::StateKind kind = ops::StateKind::parameter;
};

// One compiled program of this rank, ready to run.
class Executable {
 public:
  Executable() = default;
  Executable(const Executable&) = delete;
  Executable& operator=(const Executable&) = delete;
  virtual ~Executable() = default;

  // What this rank must fill before each run; only held, non-empty shards are listed. Dim 0 of a
  // box counts the rows of the batch, and an input has one shard for each micro-batch. The
  // optimiser's scalars have no dims. The programs of a session share their memory, so fill
  // these just before the run, and read the outputs before any other is filled or compiled.
  virtual const std::vector<Shard>& inputs() const = 0;
  // In the order of the request, and listed on every rank.
  virtual const std::vector<Shard>& outputs() const = 0;
  // Collective. `step` keys the random numbers. Allocates nothing.
  virtual void run(std::uint64_t step) = 0;
  // The same, but a GPU may only have the work queued on its compute stream.
  virtual void launch(std::uint64_t step) = 0;
  // Unlike the event's own wait, this throws if the network fails meanwhile.
  virtual void wait_for(const kernels::Event& event) = 0;
  // Null but for a training program under `output.profile`, which is over when `launch` returns.
  virtual const Timeline* timeline() const = 0;
};

// What a rank is doing, for a watchdog on another thread to read.
struct Activity {
  std::atomic<std::uint64_t> beats{0};          // rises with every instruction
  std::atomic<const char*> operation{nullptr};  // lives as long as the session; null outside a run
  std::atomic<bool> waiting{false};             // for other ranks
  // Tells of a network that has failed, though no call has thrown.
  std::function<std::optional<std::string>()> fault;
};

// Switches that tests use to provoke ordering faults.
struct Stress {
  bool poison = false;         // fills memory with NaN as soon as its tensor is dead
  int delay_microseconds = 0;  // before some ranks start a collective
};

// A model's state on the ranks of a job, and the programs that work on it. Needs a kernels::Device.
class Session {
 public:
  // Collective. The first program fixes which state exists and how it is laid out: for training
  // all of it, otherwise what the outputs need. State gets its initial values. The arguments must
  // outlive the session. Errors are agreed ones.
  Session(const Deck& deck, const OpTable& ops, const comm::World& world, const Request& first,
          Stress stress = {});
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  // Collective the first time that a request is seen. The reference stays valid, but a new program
  // may move the `data` of every program's inputs and outputs.
  Executable& program(const Request& request);
  // All state, in the same order on every rank.
  const std::vector<StateShard>& state() const;
  // Lines for the start of a log: the layout, and settings that cannot apply.
  std::vector<std::string> notes() const;
  const Activity& activity() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weft
