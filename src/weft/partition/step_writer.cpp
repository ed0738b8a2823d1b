#include "weft/partition/step_writer.hpp"

#include <tuple>

#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"

namespace weft {

int StepWriter::declare(ValueId value, Layout layout) {
  plan_.placed.push_back({value, std::move(layout)});
  return length(plan_.placed) - 1;
}

void StepWriter::write(Step step) {
  for (const int input : step.inputs) await(input);
  if (step.rows != kNone) await(step.rows);
  const bool starts = step.kind == Step::Kind::move && step.move.communicates();
  const bool scatters = step.gradient && step.move.kind == Move::Kind::reduce_scatter;
  const bool blocks = step.gradient && !settings_.overlap;
  const int mesh = step.move.result.mesh;
  const std::vector<int> results = step.outputs;
  plan_.steps.push_back(std::move(step));
  if (!starts) return;
  for (const int result : results) in_flight_[result] = results;
  if (blocks) await(results[0]);
  if (!scatters) return;
  // A gradient's unreduced whole is freed only by the wait, so few may be in flight.
  std::deque<int>& queue = scattering_[mesh];
  queue.push_back(results[0]);
  if (queue.size() > 1) {
    await(queue.front());
    queue.pop_front();
  }
}

int StepWriter::move(int source, Move move, const Cause& cause) {
  const int result = declare(plan_.placed[source].value, move.result);
  const bool reduces =
      move.kind == Move::Kind::all_reduce || move.kind == Move::Kind::reduce_scatter;
  Step step{.kind = Step::Kind::move,
            .node = cause.node,
            .role = cause.role,
            .move = std::move(move),
            .inputs = {source},
            .outputs = {result},
            .gradient = cause.gradient && reduces};
  if (add_to_bucket(step)) return result;
  step.guard = cause.guard;
  write(std::move(step));
  return result;
}

bool StepWriter::add_to_bucket(const Step& step) {
  const bool gathers_update = step.role == Role::update && step.move.kind == Move::Kind::all_gather;
  if (!step.gradient && !gathers_update) return false;
  // An element's place in a message decides the order of its sum. Replicas must therefore fill
  // their buckets alike, which they do if all gradients in one are replicated along the same axes.
  const auto key = [&](const Step& each) {
    const Placed& source = plan_.placed[each.inputs[0]];
    return std::tuple(source.layout.mesh, each.move.kind, each.move.axes, source.layout.combiner,
                      source.layout.replicated_axes(plan_.topology.meshes[source.layout.mesh]),
                      plan_.graph.type(source.value).dtype);
  };
  const DType dtype = std::get<DType>(key(step));
  const Layout& larger = gathers_update ? step.move.result : plan_.placed[step.inputs[0]].layout;
  const Index bytes = larger.largest_shard() * static_cast<Index>(size_of(dtype));
  // A large tensor travels from where it lies, with no copy.
  if (bytes * 2 > settings_.bucket_bytes) return false;
  await(step.inputs[0]);
  std::size_t b = 0;
  while (b < buckets_.size() && key(buckets_[b].step) != key(step)) ++b;
  if (b == buckets_.size()) {
    buckets_.push_back({step});
  } else {
    buckets_[b].step.inputs.push_back(step.inputs[0]);
    buckets_[b].step.outputs.push_back(step.outputs[0]);
  }
  buckets_[b].bytes += bytes;
  if (buckets_[b].bytes >= settings_.bucket_bytes) flush(b);
  return true;
}

void StepWriter::flush(std::size_t bucket) {
  Step step = std::move(buckets_[bucket].step);
  buckets_.erase(buckets_.begin() + static_cast<std::ptrdiff_t>(bucket));
  write(std::move(step));
}

void StepWriter::await(int placed) {
  const auto holder = std::ranges::find_if(
      buckets_, [&](const Bucket& bucket) { return contains(bucket.step.outputs, placed); });
  if (holder != buckets_.end()) flush(holder - buckets_.begin());
  const auto found = in_flight_.find(placed);
  if (found == in_flight_.end()) return;
  const std::vector<int> results = found->second;
  for (const int result : results) in_flight_.erase(result);
  plan_.steps.push_back({.kind = Step::Kind::wait, .inputs = {results[0]}});
}

void StepWriter::finish() {
  while (!buckets_.empty()) flush(0);
  while (!in_flight_.empty()) await(in_flight_.begin()->first);
  prefetch_parameters();
}

// Starts the gathers of a layer's parameters together, and one layer early within a pass. State
// exists before the step and changes only in its last part, so they can move up freely.
void StepWriter::prefetch_parameters() {
  std::vector<Step>& steps = plan_.steps;
  std::vector<std::pair<int, int>> place(steps.size());  // before this step; then in their order
  const Node* previous = nullptr;
  int this_layer = 0;
  int start = 0;
  for (int s = 0; s < length(steps); ++s) {
    const Step& step = steps[s];
    place[s] = {s, length(steps)};
    if (step.kind != Step::Kind::move || step.move.kind != Move::Kind::all_gather ||
        step.role == Role::update || step.node == kNone) {
      continue;
    }
    const Placed& source = plan_.placed[step.inputs[0]];
    if (!is_state(plan_.graph.producer(source.value)) ||
        source.layout != plan_.sharding.values[source.value]) {
      continue;
    }
    const Node& node = plan_.graph.nodes[step.node];
    const bool same_pass = previous != nullptr && previous->role == node.role &&
                           previous->micro_batch == node.micro_batch && previous->mesh == node.mesh;
    if (!same_pass || previous->layer != node.layer) {
      start = same_pass ? this_layer : s;
      this_layer = s;
    }
    previous = &node;
    place[s] = {start, s};
  }
  std::vector<int> order = count_to(length(steps));
  std::ranges::sort(order, {}, [&](int s) { return place[s]; });
  std::vector<Step> sorted;
  sorted.reserve(steps.size());
  for (const int s : order) sorted.push_back(std::move(steps[s]));
  steps = std::move(sorted);
}

}  // namespace weft
