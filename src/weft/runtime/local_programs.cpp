#include "weft/runtime/local_programs.hpp"

#include "weft/base/error.hpp"
#include "weft/deck/deck.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/executor.hpp"

namespace weft {
namespace {

class NoNetwork final : public comm::Network {
 public:
  std::vector<std::unique_ptr<comm::Transfer>> prepare(
      const std::vector<Collective>& collectives) override {
    require(collectives.empty(), "a program for one rank has no collectives");
    return {};
  }
  void progress() override {}
  std::vector<std::string> notes() const override { return {}; }
};

}  // namespace

struct LocalPrograms::Parts {
  Deck deck;
  const OpTable& ops;
  Memory state;
  std::optional<Compiler> compiler;
  NoNetwork network;
  Activity activity;
  kernels::Buffer scratch;
  std::vector<std::unique_ptr<Executor>> programs;
};

LocalPrograms::LocalPrograms(const Deck& deck, const ParallelSettings& settings, const OpTable& ops,
                             Memory state)
    : parts_(new Parts{deck, ops, std::move(state)}) {
  parts_->deck.parallel = settings;
  parts_->compiler.emplace(parts_->deck, ops, 1);
}

LocalPrograms::~LocalPrograms() = default;

Executable& LocalPrograms::add(Graph graph) {
  Parts& parts = *parts_;
  const TrainSettings& train = parts.deck.train;
  const Plan plan = parts.compiler->plan(std::move(graph), {});
  Executor& added = *parts.programs.emplace_back(std::make_unique<Executor>(
      parts.compiler->program(plan, 0), parts.ops,
      Executor::Settings{train.seed, train.tf32 && kernels::on_gpu()}, parts.activity));
  added.connect(parts.network);
  const auto bytes = static_cast<std::size_t>(std::max(added.scratch_bytes(), kAlignment));
  if (bytes > parts.scratch.size()) {
    parts.scratch = {};
    parts.scratch = kernels::Buffer(bytes);
  }
  for (const auto& program : parts.programs) {
    std::vector<void*> addresses;
    for (const Port& port : program->program().state)
      addresses.push_back(parts.state.at(port.name));
    program->bind(parts.scratch.data(), addresses);
  }
  return added;
}

}  // namespace weft
