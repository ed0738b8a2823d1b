#include "weft/train/servers/replica.hpp"

#include "weft/base/error.hpp"
#include "weft/deck/deck.hpp"
#include "weft/io/pieces.hpp"
#include "weft/io/tensor.hpp"
#include "weft/train/data.hpp"
#include "weft/train/feed.hpp"

namespace weft::train {
namespace {

std::vector<std::byte> on_host(const Shard& shard) {
  std::vector<std::byte> bytes(shard.bytes());
  kernels::copy_to_host(bytes.data(), shard.data, bytes.size());
  return bytes;
}

void append_ids(const Shard& shard, std::vector<Index>& ids) {
  const std::vector<std::byte> bytes = on_host(shard);
  for (Index i = 0, count = shard.box.volume(); i < count; ++i)
    ids.push_back(static_cast<Index>(load_element(shard.dtype, bytes.data(), i)));
}

Index rows_below(const std::vector<Index>& rows, Index row) {
  return std::ranges::lower_bound(rows, row) - rows.begin();
}

}  // namespace

Replica::Replica(const Deck& deck, const OpTable& ops, const io::Dataset& dataset)
    : deck_(deck), ops_(ops), served_(served_state(deck, ops)), loader_(dataset) {
  LocalPrograms::Memory memory;
  for (const Served& tensor : served_) {
    const Copy& copy = copies_.emplace_back(
        Copy{tensor, kernels::Buffer(volume(tensor.fetched_shape()) * size_of(tensor.dtype)),
             kernels::Buffer(tensor.most_ids * sizeof(Index))});
    memory[tensor.name] = copy.values.data();
    memory[tensor.name + kSlots] = copy.slots.data();
  }
  const ParallelSettings alone{.recompute = deck.parallel.recompute,
                               .passes = deck.parallel.passes};
  local_.emplace(deck, alone, ops, std::move(memory));
  programs_for({.rows = first_batch_rows(deck, dataset)});
}

const Replica::Programs& Replica::programs_for(const io::Batch& batch) {
  const std::pair key(batch.rows, batch.padded);
  if (const auto known = programs_.find(key); known != programs_.end()) return known->second;
  Request request = training_request(deck_, batch.rows);
  request.padded = batch.padded;
  WorkerGraphs graphs = worker_graphs(deck_, ops_, request, served_);
  Programs programs{.gradients = &local_->add(std::move(graphs.gradients))};
  if (!graphs.ids.outputs.empty()) programs.ids = &local_->add(std::move(graphs.ids));
  return programs_[key] = programs;
}

void Replica::feed(Executable& program, const io::Batch& batch) {
  feed_batch(program, deck_.inputs, loader_.fetch(batch, input_boxes(program)));
}

void Replica::load(const io::Batch& batch) {
  const Programs& programs = programs_for(batch);
  if (programs.ids != nullptr) {
    feed(*programs.ids, batch);
    programs.ids->run(batch.step);
    for (Copy& copy : copies_) {
      if (copy.tensor.sparse()) find_rows(copy, *programs.ids);
    }
  }
  feed(*programs.gradients, batch);
  current_ = programs.gradients;
  step_ = batch.step;
}

// An id outside the table gives zeros, as does a slot of -1.
void Replica::find_rows(Copy& copy, const Executable& ids) const {
  std::vector<Index> slots;
  for (const Shard& output : ids.outputs()) {
    if (output.name == copy.tensor.name) append_ids(output, slots);
  }
  const auto is_outside = [&](Index id) { return id < 0 || id >= copy.tensor.shape[0]; };
  std::vector<Index>& rows = copy.rows = slots;
  std::erase_if(rows, is_outside);
  std::ranges::sort(rows);
  rows.erase(std::ranges::unique(rows).begin(), rows.end());
  for (Index& slot : slots) slot = is_outside(slot) ? -1 : rows_below(rows, slot);
  kernels::copy_to_device(copy.slots.data(), slots.data(), slots.size() * sizeof(Index));
}

std::optional<Box> Replica::part_of(const Copy& copy, int server) const {
  std::optional<Box> box = copy.tensor.box(deck_.parallel.servers.ranks, server);
  if (box && copy.tensor.sparse()) {
    Range& rows = box->ranges[0];
    rows = {rows_below(copy.rows, rows.lo), rows_below(copy.rows, rows.hi)};
  }
  return box;
}

std::vector<Index> Replica::rows_in(const Copy& copy, const Box& part, int server) const {
  const Index first = copy.tensor.box(deck_.parallel.servers.ranks, server).value().ranges[0].lo;
  std::vector<Index> rows(copy.rows.begin() + part.ranges[0].lo,
                          copy.rows.begin() + part.ranges[0].hi);
  for (Index& row : rows) row -= first;
  return rows;
}

void Replica::write_pull(int server, comm::Message& pull) const {
  for (const Copy& copy : copies_) {
    const std::optional<Box> part = part_of(copy, server);
    if (part && copy.tensor.sparse()) pull.put_list(rows_in(copy, *part, server));
  }
}

void Replica::take_state(int server, comm::Message& answer) {
  for (const Copy& copy : copies_) {
    const std::optional<Box> part = part_of(copy, server);
    if (!part) continue;
    const std::size_t size = size_of(copy.tensor.dtype);
    const std::byte* from = answer.next(part->volume() * size);
    io::for_each_run(*part, copy.tensor.fetched_shape(),
                     [&](Index in_copy, Index in_part, Index count) {
                       kernels::copy_to_device(copy.values.data() + in_copy * size,
                                               from + in_part * size, count * size);
                     });
  }
}

const Shard& Replica::output(const std::string& name) const {
  const auto found = std::ranges::find(current_->outputs(), name, &Shard::name);
  require(found != current_->outputs().end(), "a worker's program has all that is pushed");
  return *found;
}

std::vector<double> Replica::run() {
  current_->run(step_);
  for (Copy& copy : copies_) {
    if (copy.tensor.sparse()) sort_gradient(copy);
  }
  std::vector<double> values;
  for (const std::string& name : training_request(deck_, 1).outputs)
    values.push_back(load_element(output(name).dtype, on_host(output(name)).data(), 0));
  return values;
}

// From the order of the look-ups into that of the rows.
void Replica::sort_gradient(Copy& copy) const {
  const Served& tensor = copy.tensor;
  copy.has_gradient.assign(copy.rows.size(), false);
  if (!tensor.changes) return;
  const std::size_t bytes = tensor.shape[1] * size_of(tensor.dtype);
  copy.gradient.assign(copy.rows.size() * bytes, {});
  std::vector<Index> ids;
  append_ids(output(tensor.name + kPushedIds), ids);
  const std::vector<std::byte> values = on_host(output(tensor.name + kPushed));
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const auto slot = static_cast<std::size_t>(rows_below(copy.rows, ids[i]));
    if (slot == copy.rows.size() || copy.rows[slot] != ids[i]) continue;
    copy.has_gradient[slot] = true;
    std::memcpy(copy.gradient.data() + slot * bytes, values.data() + i * bytes, bytes);
  }
}

void Replica::write_push(int server, comm::Message& push) const {
  for (const Copy& copy : copies_) {
    const Served& tensor = copy.tensor;
    const std::optional<Box> part = part_of(copy, server);
    if (!part) continue;
    if (tensor.sparse()) {
      std::vector<Index> rows = rows_in(copy, *part, server);
      for (std::size_t i = 0; i < rows.size(); ++i) {
        if (!copy.has_gradient[part->ranges[0].lo + i]) rows[i] = -1;
      }
      push.put_list(rows);
    }
    if (!tensor.changes) continue;
    const std::size_t size = size_of(tensor.dtype);
    const auto* from = tensor.sparse()
                           ? copy.gradient.data()
                           : static_cast<const std::byte*>(output(tensor.name + kPushed).data);
    const io::Copy move = tensor.sparse() ? io::host_copy : kernels::copy_to_host;
    std::byte* to = push.extend(part->volume() * size);
    io::for_each_run(*part, tensor.fetched_shape(), [&](Index in_copy, Index in_part, Index count) {
      move(to + in_part * size, from + in_copy * size, count * size);
    });
  }
}

}  // namespace weft::train
