#include "weft/report/survey.hpp"

#include <fmt/core.h>

#include <map>

#include "weft/deck/deck.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"
#include "weft/ops/emit.hpp"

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

void add_layers(Survey& survey, const Graph& graph) {
  for (const Layer& layer : graph.layers) survey.layers.push_back({layer.name, layer.op});
  for (const Node& node : graph.nodes) {
    if (node.layer == kNone) continue;
    Survey::LayerFacts& layer = survey.layers[node.layer];
    layer.recomputed = layer.recomputed || node.recomputed;
    if (node.role != Role::forward) continue;
    layer.stage = node.stage;
    for (const ValueId input : node.inputs) {
      const Node& source = graph.producer(input);
      if (!is_state(source) || graph.type(input).ndim() < 2) continue;
      const std::string& name = source.attrs.text("name");
      if (!contains(layer.weights, name)) layer.weights.push_back(name);
    }
  }
}

// The shapes and FLOPs of a plan that has only some of the micro-batches are those of the whole.
void restore_batch(Survey& survey, const Graph& whole) {
  std::map<std::string_view, ValueId> by_name;
  for (const auto& [name, value] : whole.names) by_name[name] = value;
  // State has no batch, and that of compression depends on the layout.
  for (Survey::NamedLayout& value : survey.values) {
    const auto found = by_name.find(value.name);
    if (found != by_name.end() && !is_state(whole.producer(found->second)))
      value.shape = whole.type(found->second).shape;
  }
  const std::vector<bool> live = live_nodes(whole);
  survey.flops = 0;
  for (NodeId n = 0; n < length(whole.nodes); ++n)
    survey.flops += live[n] ? flops_of(whole, whole.nodes[n]) : 0;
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

Survey survey_plan(planner::Estimator& estimator, int ranks, int rank) {
  Survey survey{estimator.cluster(), planner::decide(estimator, ranks)};
  Deck whole = estimator.deck();
  whole.parallel = survey.decision.chosen().parallel;
  const Compiler as_stated(whole, estimator.ops(), ranks);
  survey.settings = as_stated.settings();
  survey.topology = as_stated.topology();
  survey.notes = as_stated.notes();

  const bool is_cut = survey.decision.chosen().estimate.extrapolated;
  const auto [deck, request] =
      is_cut ? estimator.condensed(whole.parallel) : std::pair(whole, estimator.request());
  survey.listed_micro_batches =
      static_cast<int>(std::min<Index>(deck.parallel.micro_batches, request.batch));
  Compiler compiler(deck, estimator.ops(), ranks);
  const Plan plan = compiler.plan(request);
  survey.program = compiler.program(plan, rank).program;
  if (const int verified = verify_ranks(plan); verified < ranks)
    survey.notes.push_back(
        fmt::format("the collectives of {} ranks were checked against each other", verified));
  add_work(survey, plan);
  add_layers(survey, plan.graph);
  add_values(survey, plan);
  add_communications(survey, plan);
  if (is_cut) {
    restore_batch(survey, serial_graph(whole, estimator.ops(), {}, estimator.request()));
    survey.notes.push_back(fmt::format(
        "{} of the {} micro-batches were compiled and are listed; time and memory are those of all",
        survey.listed_micro_batches, whole.parallel.micro_batches));
  }
  return survey;
}

}  // namespace weft
