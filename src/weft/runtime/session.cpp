#include "weft/runtime/session.hpp"

#include <fmt/core.h>

#include <map>
#include <optional>

#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/fabric/fabric.hpp"
#include "weft/ir/op.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/executor.hpp"

namespace weft {

struct Session::Parts {
  const Deck& deck;
  const OpTable& ops;
  const comm::World& world;
  Stress stress;
  Activity activity;
  std::optional<Compiler> compiler;
  std::unique_ptr<comm::Network> network;
  std::vector<StateShard> state;
  kernels::Buffer state_memory;
  kernels::Buffer scratch;  // shared by all programs
  std::vector<std::pair<Request, std::unique_ptr<Executor>>> programs;

  kernels::Buffer allocate(Index bytes, const char* purpose, const char* remedy) const {
    try {
      return kernels::Buffer(std::max(bytes, kAlignment));
    } catch (const std::exception& error) {
      if (kernels::on_gpu())
        throw Error(fmt::format("{}; it is for {}. {}", error.what(), purpose, remedy));
      throw Error(fmt::format("cannot allocate {} of memory for {}", format_bytes(bytes), purpose));
    }
  }

  void create_state(const Graph& graph, const Program& program) {
    std::map<std::string, ops::StateKind> kinds;
    for (const Node& node : graph.nodes) {
      if (is_state(node)) kinds[node.attrs.text("name")] = ops::state_kind(node);
    }
    // The order of the names, unlike that of the nodes, does not depend on the layout.
    std::map<std::string, const Port*> ports;
    for (const Port& port : program.state) ports[port.name] = &port;
    std::vector<Index> offsets{0};
    for (const NamedValue& entry : graph.names) {
      const auto found = ports.extract(entry.name);
      if (found.empty()) continue;
      const Port& port = *found.mapped();
      state.push_back({shard_of(port, program), kinds.at(port.name)});
      offsets.push_back(
          offsets.back() +
          (port.tensor == kNone ? 0 : aligned(program.tensors[port.tensor].spec.bytes())));
    }
    state_memory =
        allocate(offsets.back(), "the model's state",
                 "parallel.zero, parallel.shard or a pipeline spreads that over more GPUs");
    for (std::size_t s = 0; s < state.size(); ++s) state[s].data = state_memory.data() + offsets[s];
  }

  void bind(Executor& executor) const {
    std::map<std::string_view, void*> memory;
    for (const StateShard& shard : state) memory[shard.name] = shard.data;
    std::vector<void*> addresses;
    for (const Port& port : executor.program().state) {
      require(memory.contains(port.name),
              "a session's first program has all the state of later ones");
      addresses.push_back(memory[port.name]);
    }
    executor.bind(scratch.data(), addresses);
  }

  bool replays() const {
    return deck.train.cuda_graph && !deck.output.profile.on && network->can_be_recorded();
  }

  void note_gpu_settings(std::vector<std::string>& lines) const {
    const auto note = [&](bool set, const char* key, const char* reason) {
      if (set) lines.push_back(fmt::format("{} does not apply {}", key, reason));
    };
    const TrainSettings& train = deck.train;
    if (kernels::on_gpu()) {
      note(train.tf32 && train.precision == DType::f64, "train.tf32", "in f64");
      note(train.cuda_graph && !replays(), "train.cuda_graph",
           deck.output.profile.on ? "with output.profile" : "without NCCL");
      const bool decides = std::ranges::any_of(
          programs, [](const auto& entry) { return entry.second->has_decisions(); });
      note(replays() && decides, "train.cuda_graph", "to a model with 'if' or 'while'");
      if (deck.output.profile.on)
        lines.emplace_back("output.profile waits for the GPU after each op, so steps are slower");
    } else {
      note(train.tf32, "train.tf32", "without a GPU");
      note(train.cuda_graph, "train.cuda_graph", "without a GPU");
      note(deck.parallel.traffic.compute_stream, "parallel.stream", "without a GPU");
    }
  }

  void compile(const Request& request) {
    const Plan plan = compiler->plan(request);
    if (world.is_root()) verify_ranks(plan);
    RankProgram compiled = compiler->program(plan, world.rank());
    if (programs.empty()) create_state(plan.graph, compiled.program);
    const Executor::Settings settings{deck.train.seed, deck.train.tf32 && kernels::on_gpu(),
                                      request.training && replays(), stress};
    Executor::MakeTimeline timeline;
    if (request.training && deck.output.profile.on)
      timeline = [&](const Program& program) { return make_timeline(program, plan, ops); };
    auto executor =
        std::make_unique<Executor>(std::move(compiled), ops, settings, activity, timeline);
    if (scratch.data() == nullptr ||
        executor->scratch_bytes() > static_cast<Index>(scratch.size())) {
      scratch = {};
      scratch =
          allocate(executor->scratch_bytes(), "the values of a step",
                   "A smaller data.batch, parallel.micro_batches or parallel.recompute needs less");
      for (const auto& entry : programs) bind(*entry.second);
    }
    bind(*executor);
    programs.emplace_back(request, std::move(executor));
  }
};

Session::Session(const Deck& deck, const OpTable& ops, const comm::World& world,
                 const Request& first, Stress stress)
    : parts_(new Parts{deck, ops, world, stress}) {
  world.together([&] { parts_->compiler.emplace(deck, ops, world.size()); });
  parts_->network = fabric::connect(world, deck.parallel.traffic);
  parts_->activity.fault = [network = parts_->network.get()] { return network->fault(); };
  program(first);
  parts_->programs.front().second->initialize_state();
}

Session::~Session() = default;

Executable& Session::program(const Request& request) {
  for (const auto& [known, executor] : parts_->programs) {
    if (known == request) return *executor;
  }
  // The scratch memory may move, if only on some ranks.
  for (const auto& entry : parts_->programs) {
    entry.second->drain();
    entry.second->forget_recording();
  }
  parts_->world.together([&] { parts_->compile(request); });
  Executor& executor = *parts_->programs.back().second;
  executor.connect(*parts_->network);
#ifdef __GLIBC__
  // The plan of the whole job is gone, but the allocator would keep its pages.
  malloc_trim(0);
#endif
  return executor;
}

const std::vector<StateShard>& Session::state() const { return parts_->state; }

std::vector<std::string> Session::notes() const {
  std::vector<std::string> lines = parts_->compiler->notes();
  for (std::string& line : parts_->network->notes()) lines.push_back(std::move(line));
  parts_->note_gpu_settings(lines);
  return lines;
}

const Activity& Session::activity() const { return parts_->activity; }

}  // namespace weft
