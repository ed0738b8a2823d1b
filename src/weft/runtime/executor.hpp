#pragma once

#include <memory>
#include <string>
#include <vector>

#include "weft/comm/network.hpp"
#include "weft/compile/compiler.hpp"
#include "weft/kernels/kernel.hpp"
#include "weft/runtime/session.hpp"

namespace weft {

// Runs one rank's program. Everything is prepared beforehand, so a step only walks a list.
class Executor final : public Executable {
 public:
  // Makes the kernels, and does not communicate.
  Executor(RankProgram compiled, std::uint64_t seed, Stress stress, Activity& activity);

  const Program& program() const { return compiled_.program; }
  // The arena and, after it, the kernels' workspace.
  Index scratch_bytes() const { return compiled_.memory.arena_bytes + workspace_bytes_; }

  // Collective.
  void connect(comm::Network& network);
  // `state` has the memory of each entry of Program::state.
  void bind(std::byte* scratch, const std::vector<void*>& state);
  // Runs the startup program.
  void initialize_state();

  const std::vector<Shard>& inputs() const override { return inputs_; }
  const std::vector<Shard>& outputs() const override { return outputs_; }
  void run(std::uint64_t step) override;

 private:
  struct Action {
    const Instruction* instruction = nullptr;
    std::string description;
    std::unique_ptr<kernels::Kernel> kernel;
    comm::Transfer* transfer = nullptr;
    std::vector<void*> inputs;
    std::vector<void*> outputs;
    std::vector<MemoryPlan::Release> releases;
  };

  Action prepare(const Instruction& instruction);
  void perform(const Action& action, std::uint64_t step);

  RankProgram compiled_;
  std::uint64_t seed_;
  Stress stress_;
  Activity& activity_;
  comm::Network* network_ = nullptr;
  std::vector<std::unique_ptr<comm::Transfer>> transfers_;
  std::vector<Action> startup_;
  std::vector<Action> main_;
  std::vector<Shard> inputs_;
  std::vector<Shard> outputs_;
  std::byte* scratch_ = nullptr;
  Index workspace_bytes_ = 0;
};

// A port as its callers see it, without its memory.
Shard shard_of(const Port& port, const Program& program);

}  // namespace weft
