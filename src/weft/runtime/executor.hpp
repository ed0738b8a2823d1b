#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/comm/network.hpp"
#include "weft/compile/compiler.hpp"
#include "weft/kernels/kernel.hpp"
#include "weft/kernels/stream.hpp"
#include "weft/runtime/decisions.hpp"
#include "weft/runtime/kernel_pool.hpp"
#include "weft/runtime/session.hpp"
#include "weft/runtime/timeline.hpp"

namespace weft {

// Runs one rank's program. Everything is prepared beforehand, so a step only walks a list.
class Executor final : public Executable {
 public:
  struct Settings {
    std::uint64_t seed = 0;
    bool tf32 = false;
    bool replay = false;  // of a recording, from the second run on
    Stress stress;
  };

  using MakeTimeline = std::function<Timeline(const Program&)>;

  // Makes the kernels, and does not communicate. With `make_timeline`, every run is timed.
  Executor(RankProgram compiled, const OpTable& ops, const Settings& settings, Activity& activity,
           const MakeTimeline& make_timeline = {});

  const Program& program() const { return compiled_.program; }
  bool has_decisions() const { return decisions_.any(); }
  // The arena and, after it, the kernels' workspace.
  Index scratch_bytes() const { return compiled_.memory.arena_bytes + workspace_bytes_; }

  // Collective.
  void connect(comm::Network& network);
  // `state` has the memory of each entry of Program::state.
  void bind(std::byte* scratch, const std::vector<void*>& state);
  // Runs the startup program.
  void initialize_state();
  // Waits for all that is queued on the compute stream.
  void drain();
  // Drops the recording, which holds addresses. All ranks must do this at the same point.
  void forget_recording() { recording_.reset(); }

  const std::vector<Shard>& inputs() const override { return inputs_; }
  const std::vector<Shard>& outputs() const override { return outputs_; }
  void run(std::uint64_t step) override;
  void launch(std::uint64_t step) override;
  void wait_for(const kernels::Event& event) override;
  const Timeline* timeline() const override { return timeline_ ? &*timeline_ : nullptr; }

 private:
  struct Action {
    const Instruction* instruction = nullptr;
    std::string description;
    // One, or on packed rows one for each rung. None for an action that is no kernel.
    std::vector<std::shared_ptr<kernels::Kernel>> kernels;
    comm::Transfer* transfer = nullptr;
    std::vector<void*> inputs;
    std::vector<void*> outputs;
    std::vector<MemoryPlan::Release> releases;
  };

  Action prepare(const Instruction& instruction, KernelPool& pool);
  void perform(const std::vector<Action>& actions, std::uint64_t step,
               const std::uint64_t* replayed_step = nullptr);
  void perform(const Action& action, std::uint64_t step, const std::uint64_t* replayed_step);
  void carry_out(const Action& action, std::uint64_t step, const std::uint64_t* replayed_step);
  void skip(const Action& action);
  void perform_timed(std::uint64_t step);
  void poll_after(const Action& action);

  RankProgram compiled_;
  Decisions decisions_;
  Settings settings_;
  Activity& activity_;
  comm::Network* network_ = nullptr;
  std::vector<std::unique_ptr<comm::Transfer>> transfers_;
  std::vector<Action> startup_;
  std::vector<Action> main_;
  std::vector<Shard> inputs_;
  std::vector<Shard> outputs_;
  std::byte* scratch_ = nullptr;
  Index workspace_bytes_ = 0;
  kernels::Stream stream_ = kernels::Stream::compute();
  kernels::Event drained_;
  bool on_gpu_ = kernels::on_gpu();
  bool has_run_ = false;
  std::optional<kernels::Recording> recording_;
  std::optional<Timeline> timeline_;
};

// A port as its callers see it, without its memory.
Shard shard_of(const Port& port, const Program& program);

}  // namespace weft
