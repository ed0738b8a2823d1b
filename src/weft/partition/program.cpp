#include "weft/partition/program.hpp"

#include <fmt/core.h>

#include <array>

#include "weft/base/names.hpp"
#include "weft/ops/lower.hpp"
#include "weft/sharding/mesh.hpp"

namespace weft {
namespace {

std::string describe_map(const MapProgram& map) {
  std::vector<std::string_view> parts;
  parts.reserve(map.steps.size());
  for (const MapStep& step : map.steps) parts.push_back(to_string(step.fn));
  for (const MapOutput& output : map.outputs) {
    if (output.reduced) parts.emplace_back(output.combiner == Combiner::sum ? "sum" : "max");
  }
  return "map<" + join(parts, std::identity{}, " ") + ">";
}

std::string describe_collective(const Collective& collective) {
  if (!collective.group.empty()) {
    return fmt::format("{} {}", to_string(collective.kind), format_ranks(collective.group));
  }
  const auto peers = [](const char* verb, const std::vector<Segment>& segments) {
    std::vector<int> ranks;
    ranks.reserve(segments.size());
    for (const Segment& segment : segments) ranks.push_back(segment.peer);
    return ranks.empty() ? "" : verb + format_ranks(ranks);
  };
  const std::string sends = peers("send to ", collective.sends);
  const std::string receives = peers("recv from ", collective.receives);
  return sends + (sends.empty() || receives.empty() ? "" : ", ") + receives;
}

std::string describe(const Program& program, const Instruction& instruction) {
  if (instruction.kind == Instruction::Kind::wait) {
    return fmt::format("wait #{}", instruction.collective.sequence);
  }
  const std::string results = join(instruction.outputs, [&](int t) {
    const TensorSpec& spec = program.tensors[t].spec;
    return fmt::format("{}: {}", program.tensors[t].name,
                       to_string(Type{spec.shape, spec.dtype, spec.channels_last}));
  });
  const Call& call = instruction.call;
  std::string op = instruction.is("map") ? describe_map(call.map) : call.kernel;
  if (instruction.is("matmul") && !call.map.outputs.empty()) op += "+" + describe_map(call.map);
  if (instruction.kind == Instruction::Kind::start) {
    op = fmt::format("start #{} {} ", instruction.collective.sequence,
                     describe_collective(instruction.collective));
  }
  return fmt::format("{}{}{}({}){}", results, results.empty() ? "" : " = ", op,
                     join(instruction.inputs, [&](int t) { return program.tensors[t].name; }),
                     to_string(call.attrs));
}

}  // namespace

int Program::add(Tensor tensor) {
  tensors.push_back(std::move(tensor));
  return length(tensors) - 1;
}

void Program::refresh(Instruction& instruction) const {
  instruction.call.inputs.clear();
  instruction.call.outputs.clear();
  for (const int t : instruction.inputs) instruction.call.inputs.push_back(tensors[t].spec);
  for (const int t : instruction.outputs) instruction.call.outputs.push_back(tensors[t].spec);
}

Instruction Program::copy(int from, int to) const {
  Instruction instruction{.inputs = {from}, .outputs = {to}, .call = {.kernel = "copy"}};
  refresh(instruction);
  instruction.call.copies = {
      copy_of_box(tensors[to].spec.box(), tensors[from].spec, tensors[to].spec)};
  return instruction;
}

std::vector<Group> Program::groups() const {
  std::vector<Group> found;
  for (const Instruction& instruction : main) {
    const Group& group = instruction.collective.group;
    if (!group.empty() && !contains(found, group)) found.push_back(group);
  }
  return found;
}

std::string_view to_string(Collective::Kind kind) {
  constexpr std::array<std::string_view, 5> kNames{"all_reduce", "reduce_scatter", "all_gather",
                                                   "all_to_all", "exchange"};
  return kNames.at(static_cast<std::size_t>(kind));
}

std::string to_string(const Program& program) {
  std::string text = fmt::format("startup program of rank {}\n", program.rank);
  for (const Group& group : program.groups()) text += "  group " + format_ranks(group) + "\n";
  for (const Instruction& instruction : program.startup) {
    text += fmt::format("  {} at {}\n", describe(program, instruction),
                        to_string(instruction.call.outputs[0].box()));
  }
  text += fmt::format("main program of rank {}\n", program.rank);
  for (const Port& input : program.inputs) {
    text += fmt::format("  input    {}{}\n", input.name,
                        to_string(program.tensors[input.tensor].spec.box()));
  }
  for (const Instruction& instruction : program.main) {
    const bool wait = instruction.kind == Instruction::Kind::wait;
    text += fmt::format("  {:<8} {}", wait ? "" : to_string(instruction.role),
                        describe(program, instruction));
    if (instruction.when.guard != kNone)
      text += " if " + program.tensors[instruction.when.guard].name;
    if (instruction.when.rows != kNone)
      text += " on " + program.tensors[instruction.when.rows].name;
    text += '\n';
  }
  for (const auto& [state, value] : program.updates) {
    text += fmt::format("  store    {} <- {}\n", program.tensors[state].name,
                        program.tensors[value].name);
  }
  for (const Port& output : program.outputs) {
    if (output.tensor != kNone) text += "  output   " + output.name + "\n";
  }
  return text;
}

}  // namespace weft
