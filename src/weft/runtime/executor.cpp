#include "weft/runtime/executor.hpp"

#include <fmt/core.h>

#include <chrono>
#include <map>
#include <thread>
#include <utility>

#include "weft/base/error.hpp"
#include "weft/passes/packing.hpp"

namespace weft {
namespace {

using Kind = Instruction::Kind;

std::string describe(const Program& program, const Instruction& instruction) {
  const int subject =
      (instruction.outputs.empty() ? instruction.inputs : instruction.outputs).front();
  const std::string& name = program.tensors[subject].name;
  const bool call = instruction.kind == Kind::call;
  return fmt::format("{} {} of {}", to_string(instruction.role),
                     call ? instruction.call.kernel : to_string(instruction.collective.kind),
                     name.substr(0, name.find_first_of("'%", 1)));
}

Call with_tf32(Call call) {
  call.attrs.set("tf32", true);
  return call;
}

}  // namespace

Shard shard_of(const Port& port, const Program& program) {
  const bool held = port.tensor != kNone;
  return {port.name,
          port.dtype,
          port.global_shape,
          held,
          held ? program.tensors[port.tensor].spec.box()
               : Box::whole(Shape(port.global_shape.size(), 0)),
          port.replica,
          port.replicas};
}

Executor::Executor(RankProgram compiled, const OpTable& ops, const Settings& settings,
                   Activity& activity, const MakeTimeline& make_timeline)
    : compiled_(std::move(compiled)),
      decisions_(compiled_.program),
      settings_(settings),
      activity_(activity) {
  settings_.replay = settings.replay && !decisions_.any();
  Program& program = compiled_.program;
  for (const auto& [state, value] : compiled_.memory.late_updates) {
    program.main.push_back(program.copy(value, state));
  }
  if (make_timeline) timeline_ = make_timeline(program);
  KernelPool pool(ops);
  for (const Instruction& instruction : program.startup)
    startup_.push_back(prepare(instruction, pool));
  for (const Instruction& instruction : program.main) main_.push_back(prepare(instruction, pool));
  for (const MemoryPlan::Release& release : compiled_.memory.releases) {
    if (settings.stress.poison && release.after >= 0)
      main_[release.after].releases.push_back(release);
  }
  // The kernels have what they need, and a program of many micro-batches is long.
  for (Instruction& instruction : program.main) {
    if (!instruction.is("decide")) instruction.call = {instruction.call.kernel};
  }
  for (const Port& port : program.inputs) inputs_.push_back(shard_of(port, program));
  for (const Port& port : program.outputs) outputs_.push_back(shard_of(port, program));
}

Executor::Action Executor::prepare(const Instruction& instruction, KernelPool& pool) {
  Action action{&instruction};
  if (instruction.kind != Kind::wait) action.description = describe(program(), instruction);
  if (instruction.kind != Kind::call || instruction.is("view") || instruction.is("zero") ||
      instruction.is("decide")) {
    return action;
  }
  const auto add = [&](const Call& call) {
    const auto& kernel =
        action.kernels.emplace_back(pool.get(settings_.tf32 ? with_tf32(call) : call));
    workspace_bytes_ = std::max(workspace_bytes_, static_cast<Index>(kernel->workspace_bytes()));
  };
  const int count = instruction.when.rows;
  if (count == kNone) add(instruction.call);
  for (Index rung = 0; count != kNone && rung < decisions_.rungs(count); ++rung)
    add(on_fewer_rows(program(), instruction, decisions_.rows_of_rung(count, rung),
                      decisions_.all_rows(count)));
  return action;
}

void Executor::connect(comm::Network& network) {
  network_ = &network;
  std::vector<Collective> collectives;
  for (const Instruction& instruction : program().main) {
    if (instruction.kind == Kind::start) collectives.push_back(instruction.collective);
  }
  transfers_ = network.prepare(collectives);
  std::map<int, const Action*> starts;
  for (Action& action : main_) {
    const int sequence = action.instruction->collective.sequence;
    if (action.instruction->kind == Kind::start) {
      action.transfer = transfers_[starts.size()].get();
      starts[sequence] = &action;
    } else if (action.instruction->kind == Kind::wait) {
      action.transfer = starts.at(sequence)->transfer;
      action.description = starts.at(sequence)->description;
    }
  }
}

void Executor::bind(std::byte* scratch, const std::vector<void*>& state) {
  scratch_ = scratch;
  const auto address = [&](int tensor) -> void* {
    if (tensor == kNone) return nullptr;
    const MemoryPlan::Place& place = compiled_.memory.places[tensor];
    return place.state == kNone ? scratch + place.offset : state[place.state];
  };
  for (std::vector<Action>* actions : {&startup_, &main_}) {
    for (Action& action : *actions) {
      action.inputs.clear();
      action.outputs.clear();
      for (const int t : action.instruction->inputs) action.inputs.push_back(address(t));
      for (const int t : action.instruction->outputs) action.outputs.push_back(address(t));
    }
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i)
    inputs_[i].data = address(program().inputs[i].tensor);
  for (std::size_t i = 0; i < outputs_.size(); ++i)
    outputs_[i].data = address(program().outputs[i].tensor);
}

void Executor::initialize_state() {
  perform(startup_, 0);
  drain();
}

void Executor::run(std::uint64_t step) {
  launch(step);
  drain();
}

// The first run is never recorded: libraries load their kernels in it, and NCCL connects its peers.
void Executor::launch(std::uint64_t step) {
  if (timeline_) return perform_timed(step);
  if (!settings_.replay || !std::exchange(has_run_, true)) return perform(main_, step);
  if (!recording_) {
    recording_.emplace([this](const std::uint64_t* replayed) { perform(main_, 0, replayed); });
  }
  recording_->replay(step);
}

void Executor::drain() {
  stream_.record(drained_);
  wait_for(drained_);
}

// A failed collective never ends by itself, and one that was aborted ends with garbage.
void Executor::wait_for(const kernels::Event& event) {
  activity_.waiting.store(true, std::memory_order_relaxed);
  activity_.operation.store("the GPU's work", std::memory_order_relaxed);
  for (bool reached = false; !reached;) {
    reached = event.reached();
    if (const auto fault = network_->fault()) throw Error(*fault);
    if (!reached) std::this_thread::yield();
  }
  activity_.operation.store(nullptr, std::memory_order_relaxed);
  activity_.waiting.store(false, std::memory_order_relaxed);
}

void Executor::perform(const std::vector<Action>& actions, std::uint64_t step,
                       const std::uint64_t* replayed_step) {
  for (const Action& action : actions) {
    perform(action, step, replayed_step);
    poll_after(action);
  }
  activity_.operation.store(nullptr, std::memory_order_relaxed);
}

// The host's clock can time a GPU's instruction only if the host waits for each.
void Executor::perform_timed(std::uint64_t step) {
  if (on_gpu_) drain();
  timeline_->began = clock_nanoseconds();
  for (std::size_t i = 0; i < main_.size(); ++i) {
    perform(main_[i], step, nullptr);
    if (on_gpu_) drain();
    timeline_->times[i].ended = clock_nanoseconds();
    poll_after(main_[i]);
    timeline_->times[i].polled = clock_nanoseconds();
  }
  activity_.operation.store(nullptr, std::memory_order_relaxed);
}

// MPI moves a message only while it is being called.
void Executor::poll_after(const Action& action) {
  if (!action.kernels.empty()) network_->progress();
}

void Executor::perform(const Action& action, std::uint64_t step,
                       const std::uint64_t* replayed_step) {
  activity_.beats.fetch_add(1, std::memory_order_relaxed);
  activity_.operation.store(action.description.c_str(), std::memory_order_relaxed);
  const Instruction& instruction = *action.instruction;
  // On a GPU any launch can block: NCCL's for its peers, and the rest behind a collective.
  activity_.waiting.store(on_gpu_ || instruction.kind == Kind::wait, std::memory_order_relaxed);
  const When& when = instruction.when;
  if (decisions_.runs(when.guard) && decisions_.runs(when.rows)) {
    carry_out(action, step, replayed_step);
  } else {
    skip(action);
  }
  for (const MemoryPlan::Release& release : action.releases) {
    stream_.fill(scratch_ + release.offset, 0xff, release.bytes);
  }
}

void Executor::skip(const Action& action) {
  const Instruction& instruction = *action.instruction;
  if (instruction.is("decide")) decisions_.take(instruction, nullptr);
  for (std::size_t o = 0; o < action.outputs.size() && !instruction.is("view"); ++o) {
    const int t = instruction.outputs[o];
    const Tensor& tensor = program().tensors[t];
    if (!tensor.packed && decisions_.is_read(t))
      stream_.fill(action.outputs[o], 0, tensor.spec.bytes());
  }
}

void Executor::carry_out(const Action& action, std::uint64_t step,
                         const std::uint64_t* replayed_step) {
  const Instruction& instruction = *action.instruction;
  if (!action.kernels.empty()) {
    const int count = instruction.when.rows;
    action.kernels[count == kNone ? 0 : decisions_.rung(count)]->run(
        {action.inputs, action.outputs, scratch_ + compiled_.memory.arena_bytes, settings_.seed,
         step, replayed_step});
  } else if (instruction.is("zero")) {
    for (std::size_t o = 0; o < action.outputs.size(); ++o) {
      stream_.fill(action.outputs[o], 0, program().tensors[instruction.outputs[o]].spec.bytes());
    }
  } else if (instruction.is("decide")) {
    // A failed network would leave the copy waiting for ever.
    if (on_gpu_) drain();
    decisions_.take(instruction, action.inputs[0]);
  } else if (instruction.kind == Kind::start) {
    if (settings_.stress.delay_microseconds > 0 &&
        (instruction.collective.sequence + program().rank) % 3 == 0) {
      std::this_thread::sleep_for(std::chrono::microseconds(settings_.stress.delay_microseconds));
    }
    action.transfer->start(action.inputs.empty() ? nullptr : action.inputs[0],
                           action.outputs.empty() ? nullptr : action.outputs[0]);
  } else if (instruction.kind == Kind::wait) {
    action.transfer->wait();
  }
}

}  // namespace weft
