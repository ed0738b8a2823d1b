#include "weft/compile/survey.hpp"

#include <fmt/core.h>

#include <set>

#include "weft/ir/op.hpp"
#include "weft/ops/emit.hpp"
#include "weft/partition/project.hpp"
#include "weft/partition/verify.hpp"

namespace weft {
namespace {

std::string layer_name(const Graph& graph, const Node& node) {
  if (is_source(node)) return node.attrs.text("name");
  return node.layer == kNone ? "the update" : graph.layers[node.layer].name;
}

std::string cause_of(const Plan& plan, const Step& step) {
  const Graph& graph = plan.graph;
  if (step.gradient) return "for the update";
  const std::string maker = layer_name(graph, graph.producer(plan.placed[step.inputs[0]].value));
  if (step.node == kNone) return fmt::format("from {} for the log", maker);
  const Node& reader = graph.nodes[step.node];
  if (maker == "the update") return "within the update";
  if (reader.role == Role::update) return fmt::format("from {} for the update", maker);
  const std::string needer = layer_name(graph, reader);
  if (reader.pin != kNone) return fmt::format("from {} for the pin on {}", maker, needer);
  return maker == needer ? "within " + maker : fmt::format("from {} for {}", maker, needer);
}

// An unnamed value goes by its layer.
std::string value_name(const Plan& plan, ValueId value) {
  const std::string& label = plan.labels[value];
  const std::size_t number = label.find('%');
  if (number == std::string::npos) return label;
  const Node& producer = plan.graph.producer(value);
  if (producer.role == Role::update) return ":update";
  return label.substr(0, number) + (producer.role == Role::backward ? ":backward" : "");
}

void add_communications(Survey& survey, const Plan& plan) {
  for (const Instruction& instruction : survey.program.main) {
    if (instruction.kind != Instruction::Kind::start) continue;
    const Collective& collective = instruction.collective;
    const Step& step = plan.steps[collective.sequence];
    const auto element = static_cast<Index>(size_of(collective.dtype));
    const auto describe = [&](int placed) {
      const Layout& layout = plan.placed[placed].layout;
      return to_string(layout, plan.topology.meshes[layout.mesh]);
    };
    Survey::Communication entry{std::string(to_string(collective.kind)), step.role,
                                collective.group, collective.count * element};
    std::ranges::sort(entry.ranks);
    for (const int input : step.inputs)
      entry.values.push_back(value_name(plan, plan.placed[input].value));
    if (step.inputs.size() == 1)
      entry.change = describe(step.inputs[0]) + " -> " + describe(step.outputs[0]);
    entry.cause = cause_of(plan, step);
    if (!collective.group.empty()) {
      survey.communications.push_back(entry);
      continue;
    }
    const auto add = [&](const char* kind, int from, int to, Index count) {
      entry.kind = kind;
      entry.ranks = {from, to};
      entry.bytes = count * element;
      survey.communications.push_back(entry);
    };
    const int own = survey.program.rank;
    for (const Segment& segment : collective.sends) add("send", own, segment.peer, segment.count);
    for (const Segment& segment : collective.receives)
      add("recv", segment.peer, own, segment.count);
  }
}

void add_values(Survey& survey, const Plan& plan) {
  for (const auto& [name, id] : plan.graph.names) {
    const Value& value = plan.graph.values[id];
    const Layout& layout = plan.sharding.values[id];
    const Mesh& mesh = plan.topology.meshes[layout.mesh];
    const int position = mesh.position(survey.program.rank);
    if (name.starts_with(':')) continue;
    survey.values.push_back(
        {name, value.whole_shape.empty() ? value.type.shape : value.whole_shape, layout,
         position < 0 ? Shape(layout.dims.size(), 0) : layout.box(mesh, position).shape(),
         is_source(plan.graph.producer(id))});
  }
}

// Equal for ranks whose programs differ only in offsets and peers, and so need the same memory.
Shape form_of(const Plan& plan, const Program& moves) {
  Shape form;
  for (const Placed& placed : plan.placed) {
    const Mesh& mesh = plan.topology.meshes[placed.layout.mesh];
    const int position = mesh.position(moves.rank);
    for (const Split& dim : placed.layout.dims) {
      if (position >= 0) form.push_back(dim.ranges[mesh.shard(position, dim.axes)].size());
    }
    form.push_back(position < 0 ? -1 : -2);
  }
  for (const Instruction& instruction : moves.main) {
    form.push_back(instruction.is("view") ? -1 : instruction.collective.sequence);
    for (const int t : instruction.outputs) form.push_back(moves.tensors[t].spec.bytes());
  }
  return form;
}

void add_work(Survey& survey, const Plan& plan) {
  const Graph& graph = plan.graph;
  for (const Step& step : plan.steps) {
    if (step.kind != Step::Kind::compute) continue;
    const Node& node = graph.nodes[step.node];
    if (!node.recomputed) survey.flops += flops_of(graph, node);
    if (is_state(node) && ops::state_kind(node) == ops::StateKind::parameter) {
      survey.parameters += volume(graph.type(node.outputs[0]).shape);
    }
  }
}

}  // namespace

Survey survey_plan(const Deck& deck, const OpTable& ops, int ranks, int rank) {
  Compiler compiler(deck, ops, ranks);
  const Plan plan = compiler.plan(main_request(deck, ops));
  Survey survey{compiler.settings(), compiler.topology(), compiler.notes()};
  std::vector<Trace> traces;
  std::set<Shape> seen;
  for (int r = 0; r < ranks; ++r) {
    const Program moves = project_moves(plan, r);
    traces.push_back(trace_of(moves));
    if (!seen.insert(form_of(plan, moves)).second && r != rank) continue;
    RankProgram compiled = compiler.program(plan, r);
    if (compiled.memory.peak_bytes() > survey.fullest.peak_bytes()) {
      survey.fullest_rank = r;
      survey.fullest = std::move(compiled.memory);
    }
    if (r == rank) survey.program = std::move(compiled.program);
  }
  verify_communication(traces);
  add_work(survey, plan);
  add_values(survey, plan);
  add_communications(survey, plan);
  return survey;
}

}  // namespace weft
