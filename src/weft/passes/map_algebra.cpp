#include "weft/passes/map_algebra.hpp"

#include <bit>
#include <map>

namespace weft {
namespace {

// A map with no tensors and no steps, which has the shape of another and runs when that does.
Instruction empty_like(const Instruction& map) {
  return {.call = {.kernel = "map", .map = {map.call.map.shape}},
          .role = map.role,
          .micro_batch = map.micro_batch,
          .chain = map.chain,
          .replicated = map.replicated,
          .when = map.when};
}

// Adds a step unless an equal one is there. Returns its register.
int add_step(Instruction& merged, const MapStep& step) {
  std::vector<MapStep>& steps = merged.call.map.steps;
  const auto found = std::ranges::find_if(steps, [&](const MapStep& other) {
    return other.fn == step.fn && other.args == step.args &&
           std::bit_cast<std::uint64_t>(other.value) == std::bit_cast<std::uint64_t>(step.value);
  });
  const int index = static_cast<int>(found - steps.begin());
  if (found == steps.end()) steps.push_back(step);
  return length(merged.inputs) + index;
}

}  // namespace

Instruction compose(const Instruction& first, const Instruction& second,
                    const std::function<bool(int tensor)>& needed) {
  Instruction merged = empty_like(second);
  std::map<int, int> register_of;  // by tensor
  for (const Instruction* part : {&first, &second}) {
    for (const int t : part->inputs) {
      if (contains(first.outputs, t) || register_of.contains(t)) continue;
      register_of[t] = length(merged.inputs);
      merged.inputs.push_back(t);
    }
  }
  for (const Instruction* part : {&first, &second}) {
    std::vector<int> renumbered;
    renumbered.reserve(part->inputs.size() + part->call.map.steps.size());
    for (const int t : part->inputs) renumbered.push_back(register_of.at(t));
    for (MapStep step : part->call.map.steps) {
      for (int a = 0; a < arity(step.fn); ++a) step.args.at(a) = renumbered[step.args.at(a)];
      renumbered.push_back(add_step(merged, step));
    }
    for (std::size_t o = 0; o < part->outputs.size(); ++o) {
      MapOutput output = part->call.map.outputs[o];
      const int t = part->outputs[o];
      register_of[t] = output.source = renumbered[output.source];
      if (part == &first && !needed(t)) continue;
      merged.outputs.push_back(t);
      merged.call.map.outputs.push_back(output);
    }
  }
  return merged;
}

Instruction restrict_to(const Instruction& map, const std::function<bool(int tensor)>& needed) {
  const MapProgram& program = map.call.map;
  const int inputs = length(map.inputs);
  std::vector<bool> live(inputs + program.steps.size(), false);
  for (int o = 0; o < length(map.outputs); ++o) {
    if (needed(map.outputs[o])) live[program.outputs[o].source] = true;
  }
  for (int r = length(live) - 1; r >= inputs; --r) {
    const MapStep& step = program.steps[r - inputs];
    for (int a = 0; live[r] && a < arity(step.fn); ++a) live[step.args.at(a)] = true;
  }

  Instruction part = empty_like(map);
  std::vector<int> renumbered(live.size(), kNone);
  for (int r = 0; r < length(live); ++r) {
    if (!live[r]) continue;
    if (r < inputs) {
      renumbered[r] = length(part.inputs);
      part.inputs.push_back(map.inputs[r]);
      continue;
    }
    MapStep step = program.steps[r - inputs];
    for (int a = 0; a < arity(step.fn); ++a) step.args.at(a) = renumbered[step.args.at(a)];
    renumbered[r] = add_step(part, step);
  }
  for (int o = 0; o < length(map.outputs); ++o) {
    if (!needed(map.outputs[o])) continue;
    part.outputs.push_back(map.outputs[o]);
    MapOutput& output = part.call.map.outputs.emplace_back(program.outputs[o]);
    output.source = renumbered[output.source];
  }
  return part;
}

bool fits_cache(const Instruction& map) {
  constexpr std::size_t kMaxSteps = 48;
  constexpr std::size_t kMaxTensors = 16;
  return map.call.map.steps.size() <= kMaxSteps &&
         map.inputs.size() + map.outputs.size() <= kMaxTensors;
}

bool is_replicated_sum(const Instruction& map) {
  return map.is("map") && map.replicated &&
         std::ranges::any_of(map.call.map.outputs, &MapOutput::reduced);
}

bool may_fuse(const Instruction& a, const Instruction& b, const PassSwitches& switches) {
  if (!a.is("map") || !b.is("map") || a.call.map.shape != b.call.map.shape ||
      a.micro_batch != b.micro_batch || a.when != b.when) {
    return false;
  }
  if (a.chain == Chain::update) return switches.fuse_update;
  if (a.chain == Chain::batch_norm || b.chain == Chain::batch_norm) {
    return switches.fuse_batch_norm_activation;
  }
  return switches.fuse_bias_activation;
}

}  // namespace weft
