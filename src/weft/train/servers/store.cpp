#include "weft/train/servers/store.hpp"

#include <array>

#include "weft/base/error.hpp"
#include "weft/deck/deck.hpp"
#include "weft/kernels/device.hpp"

namespace weft::train {
namespace {

void fill_input(const Executable& program, const std::string& name, const void* values,
                std::size_t bytes) {
  const auto input = std::ranges::find(program.inputs(), name, &Shard::name);
  require(input != program.inputs().end() && bytes <= input->bytes(), "a push fits its input");
  kernels::copy_to_device(input->data, values, bytes);
}

void fill_if_read(const Executable& program, const nn::StepScalar& scalar) {
  const auto input = std::ranges::find(program.inputs(), scalar.name, &Shard::name);
  if (input == program.inputs().end()) return;
  alignas(double) std::array<std::byte, sizeof(double)> room{};
  store_element(input->dtype, room.data(), 0, scalar.value);
  kernels::copy_to_device(input->data, room.data(), input->bytes());
}

}  // namespace

std::size_t Store::Held::bytes(std::size_t rows) const {
  return (tensor.sparse() ? rows * shape[1] : volume(shape)) * size_of(tensor.dtype);
}

Store::Store(const Deck& deck, const OpTable& ops, const std::vector<StateShard>& state, int server,
             int workers)
    : deck_(deck),
      compensates_(deck.parallel.servers.mode == ServerMode::dc_asgd),
      readers_(workers) {
  const std::vector<Served> served = served_state(deck, ops);
  for (const Served& tensor : served) {
    const std::optional<Box> box = tensor.box(deck.parallel.servers.ranks, server);
    if (!box) continue;
    const auto shard = std::ranges::find(state, tensor.name, &Shard::name);
    require(shard != state.end() && shard->held && shard->box == *box && shard->replicas == 1,
            "a server holds the shard that workers ask it for");
    held_.push_back({tensor, box->shape(), static_cast<std::byte*>(shard->data)});
  }

  LocalPrograms::Memory memory;
  for (const StateShard& shard : state) memory[shard.name] = shard.data;
  const Graph graph = update_graph(deck, ops, served, server);
  updaters_.resize(deck.parallel.servers.mode == ServerMode::hogwild ? workers : 1);
  for (Updater& updater : updaters_) {
    updater.programs = std::make_unique<LocalPrograms>(
        deck, ParallelSettings{.passes = deck.parallel.passes}, ops, memory);
    updater.program = &updater.programs->add(graph);
  }
}

void Store::read(int worker, comm::Message& pull, comm::Message& answer) {
  Reader& reader = readers_[worker];
  reader.version = version_;
  for (const Held& held : held_) {
    const std::size_t bytes = held.bytes(1);
    if (!held.tensor.sparse()) {
      kernels::copy_to_host(answer.extend(bytes), held.data, bytes);
      continue;
    }
    const std::vector<Index> rows = pull.take_list<Index>();
    std::byte* out = answer.extend(held.bytes(rows.size()));
    for (const Index row : rows) {
      kernels::copy_to_host(out, held.data + row * bytes, bytes);
      out += bytes;
    }
  }
  if (compensates_) reader.values = answer;
}

Receipt Store::apply(int worker, comm::Message& push) {
  Reader& reader = readers_[worker];
  Executable& program = *updaters_[worker % length(updaters_)].program;
  const auto header = push.take<Push>();
  std::vector<nn::StepScalar> scalars =
      nn::step_scalars(deck_.train.optimizer, header.rate, header.step);
  scalars.insert(scalars.end(), {{":loss", header.loss}, {":grad_norm", header.grad_norm}});
  for (const nn::StepScalar& scalar : scalars) fill_if_read(program, scalar);

  if (compensates_) reader.values.take<MessageKind>();
  for (const Held& held : held_) {
    const Served& tensor = held.tensor;
    std::vector<Index> ids = tensor.sparse() ? push.take_list<Index>() : std::vector<Index>{};
    const std::size_t bytes = held.bytes(ids.size());
    const std::byte* as_read = compensates_ ? reader.values.next(bytes) : nullptr;
    if (!tensor.changes) continue;
    fill_input(program, tensor.name + kPushed, push.next(bytes), bytes);
    if (compensates_ && !tensor.buffer) fill_input(program, tensor.name + kAsRead, as_read, bytes);
    if (!tensor.sparse()) continue;
    ids.resize(tensor.most_ids, -1);
    fill_input(program, tensor.name + kPushedIds, ids.data(), ids.size() * sizeof(Index));
  }

  Receipt receipt{.overlaps = under_way_++};
  program.run(header.step);
  --under_way_;
  receipt.staleness = version_++ - reader.version;
  return receipt;
}

}  // namespace weft::train
