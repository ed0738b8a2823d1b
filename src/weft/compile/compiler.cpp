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

// Along the ramp the density falls by the same factor from stage to stage.
std::optional<nn::Compression> compression_of(const ParallelSettings& settings,
                                              const Request& request, int workers) {
  if (!settings.compression) return std::nullopt;
  const double climbed = 1 - request.ramp / (kRampStages + 1.0);
  return nn::Compression{workers, settings.data.text,
                         std::pow(1 - settings.compression->sparsity, climbed),
                         settings.compression->min_elements};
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
