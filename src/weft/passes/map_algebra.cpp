#include "weft/passes/map_algebra.hpp"

#include <bit>
#include <map>

namespace weft {
namespace {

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
  Instruction merged{.call = {.kernel = "map", .map = {second.call.map.shape}},
                     .role = second.role,
                     .micro_batch = second.micro_batch,
                     .chain = second.chain,
                     .replicated = second.replicated};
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

}  // namespace weft
