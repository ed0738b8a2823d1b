#include "weft/compile/compiler.hpp"

#include <fmt/core.h>

#include <cmath>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/deck.hpp"
#include "weft/ir/op.hpp"
#include "weft/nn/regions.hpp"
#include "weft/nn/sequences.hpp"
#include "weft/partition/micro_batches.hpp"
#include "weft/partition/project.hpp"
#include "weft/partition/schedule.hpp"
#include "weft/partition/verify.hpp"
#include "weft/passes/optimize.hpp"
#include "weft/passes/recompute.hpp"
#include "weft/sharding/pins.hpp"
#include "weft/sharding/placement.hpp"
#include "weft/sharding/servers.hpp"

namespace weft {
namespace {

ValueId find_value(const Graph& graph, const std::string& name) {
  const ValueId value = graph.find(name);
  if (value != kNone) return value;
  throw InputError(
      fmt::format("the model has no value '{}'{}", name, suggestion(name, graph.all_names())));
}

int axis_size(const Topology& topology, const std::string& name) {
  for (const Mesh& mesh : topology.meshes) {
    if (const int axis = mesh.find_axis(name); axis >= 0) return mesh.axes()[axis].size;
  }
  return 1;
}

// Whether a setting or a `reshard` layer names the axis. If none does, nothing is split on it.
bool is_used(const std::string& axis, const ParallelSettings& settings, const Graph& model) {
  const auto in_layout = [&](const DimAxes& dims) {
    return std::ranges::any_of(dims, [&](const auto& axes) { return contains(axes, axis); });
  };
  return axis == settings.data.text ||
         (settings.zero.stage > 0 && axis == settings.zero.axis.text) ||
         (settings.pipeline && axis == settings.pipeline->axis.text) ||
         std::ranges::any_of(model.pins, in_layout, &Pin::dims) ||
         std::ranges::any_of(settings.shard,
                             [&](const ShardSpec& spec) { return in_layout(spec.pin.dims); }) ||
         std::ranges::any_of(settings.operands, [&](const OperandsSpec& spec) {
           return std::ranges::any_of(spec.layouts, in_layout);
         });
}

// Along the ramp the density falls by the same factor from stage to stage.
std::optional<nn::Compression> compression_of(const ParallelSettings& settings,
                                              const Request& request, int workers) {
  if (!settings.compression) return std::nullopt;
  const double climbed = 1 - request.ramp / (kRampStages + 1.0);
  return nn::Compression{workers, settings.data.text,
                         std::pow(1 - settings.compression->sparsity, climbed),
                         settings.compression->min_elements};
}

void note_modes(const ParallelSettings& settings, const Topology& topology, const Deck& deck,
                const Graph& model, std::vector<std::string>& lines) {
  if (const ServerSpec& servers = settings.servers; servers.ranks > 0) {
    lines.push_back(fmt::format("servers: ranks {}, {}",
                                format_ranks(topology.meshes[topology.servers].ranks()),
                                to_string(servers.mode)));
  }
  if (settings.servers.asynchronous()) {
    lines.push_back(fmt::format(
        "{} changes the result: each worker takes whole batches at its own pace. A plan's figures "
        "are those of 'sync'",
        to_string(settings.servers.mode)));
  }
  if (!settings.compression || !deck.train.present) return;
  const auto is_large = [&](const nn::Trainable& parameter) {
    return !is_sparse(model.producer(parameter.value)) &&
           volume(model.type(parameter.value).shape) >= settings.compression->min_elements;
  };
  if (std::ranges::any_of(nn::trainable_parameters(model, deck.train.optimizer), is_large)) {
    lines.push_back(
        fmt::format("compression changes the result: a worker sends {:.3g}% of a large gradient",
                    100 * (1 - settings.compression->sparsity)));
  } else {
    lines.push_back(fmt::format("compression has no effect: no dense gradient has {} elements",
                                settings.compression->min_elements));
  }
}

}  // namespace

Compiler::Compiler(const Deck& deck, const OpTable& ops, int ranks)
    : deck_(deck), ops_(ops), settings_(deck.parallel) {
  if (!settings_.mesh && settings_.meshes.empty()) {
    if (settings_.data.text.empty()) settings_.data = {"dp", settings_.where};
    settings_.mesh = {.axes = {{settings_.data.text, MeshSpec::kRest}}, .where = settings_.where};
  }
  if (settings_.zero.stage > 0 && settings_.zero.axis.text.empty()) {
    if (settings_.data.text.empty())
      throw InputError(settings_.where, "`zero` needs an axis, or `data`");
    settings_.zero.axis = settings_.data;
  }
  topology_ = make_topology(settings_, ranks);
  if (!topology_.devices.empty()) {
    PipelineSpec& pipeline = *settings_.pipeline;
    const int stages = stage_count(pipeline, topology_);
    if (pipeline.cuts.empty()) {
      pipeline.cuts =
          balanced_cuts(build_model(deck, deck.data.batch, true, ops), stages, pipeline.where);
    }
  }
}

std::vector<std::string> Compiler::notes() const {
  std::vector<std::string> lines;
  if (topology_.main != kNone) {
    const std::string& data = settings_.data.text;
    lines.push_back(fmt::format("mesh: {}{}", to_string(topology_.meshes[topology_.main]),
                                data.empty() ? "" : ", batch split on " + data));
  }
  for (const MeshSpec& spec : settings_.meshes) {
    const Mesh& mesh = topology_.meshes[topology_.find(spec.name, spec.where)];
    lines.push_back(fmt::format("mesh {}: {} on ranks {}", mesh.name(), to_string(mesh),
                                format_ranks(mesh.ranks())));
  }
  if (settings_.pipeline && !settings_.pipeline->cuts.empty()) {
    const std::vector<Mention>& cuts = settings_.pipeline->cuts;
    lines.push_back(fmt::format("pipeline: {} stages, cut at {}", cuts.size() + 1,
                                join(cuts, [](const Mention& cut) { return cut.text; })));
  } else if (!topology_.devices.empty()) {
    lines.emplace_back("pipeline has no effect: it has one stage");
  }
  if (settings_.micro_batches > deck_.data.batch) {
    lines.push_back(fmt::format("micro_batches: a batch of {0} makes only {0}", deck_.data.batch));
  }
  if (settings_.zero.stage > 0 && axis_size(topology_, settings_.zero.axis.text) == 1) {
    lines.push_back(
        fmt::format("zero has no effect: axis '{}' has one rank", settings_.zero.axis.text));
  }
  const Graph model = build_model(deck_, deck_.data.batch, deck_.train.present, ops_);
  if (topology_.main != kNone) {
    for (const Mesh::Axis& axis : topology_.meshes[topology_.main].axes()) {
      if (axis.size == 1 || is_used(axis.name, settings_, model)) continue;
      lines.push_back(fmt::format(
          "axis '{}' splits nothing, so its ranks repeat the same work; name it in `data` or a pin",
          axis.name));
    }
  }
  note_modes(settings_, topology_, deck_, model, lines);
  const auto is_batch_norm = [](const Layer& layer) { return layer.op == "batch_norm"; };
  if (deck_.train.present && std::min<Index>(settings_.micro_batches, deck_.data.batch) > 1 &&
      std::ranges::any_of(model.layers, is_batch_norm)) {
    lines.emplace_back(
        "micro_batches changes the result: batch norm takes its statistics from one micro-batch");
  }
  return lines;
}

Graph serial_graph(const Deck& deck, const OpTable& ops, const ParallelSettings& settings,
                   const Request& request, int replicas) {
  Graph graph = build_model(deck, {request.batch, request.padded}, request.training, ops);
  Builder builder(graph, ops);
  // A deck's own batch may be one sample, which nothing can combine with another.
  nn::check_regions(graph);
  std::vector<std::string> fetched = request.outputs;
  for (std::string& name : fetched) {
    const ValueId value = graph.find(name);
    if (value != kNone && graph.producer(value).region != kNone) {
      throw InputError(fmt::format(
          "'{}' lies within an 'if' or a 'while'; make it an output of its block", name));
    }
    if (!graph.ragged.contains(value)) continue;
    nn::expose_lengths(builder, name);
    name += ":padded";
  }
  insert_pins(graph, settings, ops);
  if (request.training) {
    nn::add_training(builder.val(find_value(graph, deck.train.loss)), deck.train.optimizer,
                     settings.gradient_scale * (settings.sum_gradients ? replicas : 1),
                     compression_of(settings, request, replicas));
  }
  for (int i = 0; i < length(fetched); ++i)
    graph.outputs.push_back({request.outputs[i], find_value(graph, fetched[i])});
  nn::lower_regions(builder);
  return graph;
}

Plan Compiler::plan(const Request& request) {
  const int replicas = axis_size(topology_, settings_.data.text);
  return plan(serial_graph(deck_, ops_, settings_, request, replicas), request);
}

Plan Compiler::plan(Graph graph, const Request& request) {
  recompute(graph, settings_.recompute);
  place(graph, settings_, topology_);
  if (settings_.servers.ranks > 0) move_to_servers(graph, settings_, topology_, ops_);
  if (std::min<Index>(settings_.micro_batches, request.batch) > 1) {
    split_into_micro_batches(graph, request.batch, settings_, ops_);
    schedule_pipeline(graph, settings_.pipeline.value_or(PipelineSpec{}).schedule);
  }
  Sharding sharding = complete(graph, settings_, topology_, state_);
  state_.insert(sharding.state.begin(), sharding.state.end());
  Plan plan =
      distribute(std::move(graph), topology_, std::move(sharding), settings_, request.training);
  verify_layouts(plan);
  return plan;
}

RankProgram Compiler::program(const Plan& plan, int rank) const {
  Program program = project(plan, rank);
  optimize(program, deck_.train.precision, settings_.passes);
  verify_program(program);
  MemoryPlan memory = plan_memory(program, settings_.passes.in_place);
  return {std::move(program), std::move(memory)};
}

int verify_ranks(const Plan& plan) {
  constexpr Index kMostSteps = 1'000'000;  // over all ranks; that takes about a second
  const int ranks = plan.topology.ranks();
  std::vector<Trace> traces(ranks, {.known = Index{ranks} * length(plan.steps) <= kMostSteps});
  for (const Mesh& mesh : plan.topology.meshes) {
    for (int p = 0; p < std::min(mesh.size(), 2); ++p) traces[mesh.ranks()[p]].known = true;
  }
  for (int rank = 0; rank < ranks; ++rank) {
    if (traces[rank].known) traces[rank] = trace_of(project_moves(plan, rank));
  }
  verify_communication(traces);
  return static_cast<int>(std::ranges::count(traces, true, &Trace::known));
}

Request main_request(const Deck& deck, const OpTable& ops) {
  if (deck.train.present) return training_request(deck, deck.data.batch);
  const Graph graph = build_model(deck, deck.data.batch, false, ops);
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  Request request{false, deck.data.batch};
  for (const Layer& layer : graph.layers) {
    const ValueId value = find_value(graph, layer.name);
    if (readers[value].empty() && graph.producer(value).region == kNone)
      request.outputs.push_back(layer.name);
  }
  return request;
}

}  // namespace weft
