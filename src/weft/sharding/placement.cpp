#include "weft/sharding/placement.hpp"

#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/ir/op.hpp"
#include "weft/sharding/patterns.hpp"
#include "weft/sharding/pins.hpp"

namespace weft {
namespace {

class Placer {
 public:
  Placer(Graph& graph, const ParallelSettings& settings, const Topology& topology)
      : graph_(graph), topology_(topology), mesh_of_(graph.layers.size(), kNone) {
    if (!topology.devices.empty()) place_stages(*settings.pipeline);
    for (const PlaceSpec& spec : settings.place) {
      const int mesh = topology.find(spec.mesh, spec.layers.where);
      const std::vector<std::string> found = match_layers(graph, spec.layers);
      for (int layer = 0; layer < length(found); ++layer) {
        if (!found[layer].empty()) mesh_of_[layer] = mesh;
      }
    }
    for (int layer = 0; layer < length(mesh_of_); ++layer) {
      if (mesh_of_[layer] == kNone) mesh_of_[layer] = inherited_mesh(graph.layers[layer]);
    }
    // What is still open comes before anything that was placed, and joins the next layer.
    int next = Topology::kWorld + 1;
    for (int layer = length(mesh_of_) - 1; layer >= 0; --layer) {
      if (mesh_of_[layer] == kNone) mesh_of_[layer] = next;
      next = mesh_of_[layer];
    }
  }

  void place_nodes() {
    std::vector<int> stage_of(mesh_of_.size(), 0);
    for (std::size_t layer = 1; layer < mesh_of_.size(); ++layer) {
      stage_of[layer] = stage_of[layer - 1] + (mesh_of_[layer] == mesh_of_[layer - 1] ? 0 : 1);
    }
    const std::vector<std::vector<NodeId>> readers = consumers(graph_);
    for (Node& node : graph_.nodes) {
      const int layer = node.layer != kNone ? node.layer : first_layer(node.outputs[0], readers);
      node.stage = layer == kNone ? 0 : stage_of[layer];
      if (node.origin != kNone) {
        node.mesh = graph_.nodes[node.origin].mesh;
        add_before_sending(node);
      } else if (layer != kNone) {
        node.mesh = mesh_for(node, mesh_of_[layer]);
      } else if (is_input(node) && graph_.type(node.outputs[0]).ndim() > 0) {
        node.mesh = mesh_for(node, mesh_of_.front());
      } else {
        node.mesh = operand_mesh(node);
      }
    }
  }

 private:
  // Parts of a gradient that arise on one other mesh are added there, so that only the sum travels.
  void add_before_sending(Node& node) const {
    if (node.role != Role::backward || node.op->name != "add") return;
    const Node& a = graph_.producer(node.inputs[0]);
    const Node& b = graph_.producer(node.inputs[1]);
    if (a.role != Role::backward || b.role != Role::backward) return;
    if (a.mesh != b.mesh || a.stage != b.stage || a.mesh == node.mesh) return;
    node.mesh = a.mesh;
    node.stage = a.stage;
    node.origin = kNone;
    node.ties.clear();
  }

  void place_stages(const PipelineSpec& pipeline) {
    std::ranges::fill(mesh_of_, topology_.devices[0]);
    std::ptrdiff_t previous = 0;
    for (std::size_t cut = 0; cut < pipeline.cuts.size(); ++cut) {
      const Mention& name = pipeline.cuts[cut];
      const std::vector<std::string> found = match_layers(graph_, name);
      const auto start = std::ranges::find_if_not(found, &std::string::empty) - found.begin();
      if (start <= previous) {
        throw InputError(name.where, fmt::format("the cut at '{}' leaves a stage with no layers; "
                                                 "cuts go in the order of the model",
                                                 name.text));
      }
      std::fill(mesh_of_.begin() + start, mesh_of_.end(),
                topology_.devices[(cut + 1) % topology_.devices.size()]);
      previous = start;
    }
  }

  // A pin may name its mesh. If not, it stays where it is unless only the main mesh has its axes.
  int mesh_for(const Node& node, int of_layer) const {
    if (node.pin == kNone) return of_layer;
    const Pin& pin = graph_.pins[node.pin];
    if (!pin.mesh.empty()) return topology_.find(pin.mesh, pin.where);
    const bool may_move = of_layer != kNone && !pin.optional && topology_.main != kNone &&
                          topology_.devices.empty() && !is_state(node);
    return may_move && !has_axes(topology_.meshes[of_layer], pin) &&
                   has_axes(topology_.meshes[topology_.main], pin)
               ? topology_.main
               : of_layer;
  }

  // A layer runs where its parameters are pinned to, else with parameters on the main mesh, else
  // where its newest operand is.
  int inherited_mesh(const Layer& layer) const {
    int mesh = kNone;
    NodeId newest = kNone;
    bool has_parameters = false;
    for (const ValueId input : layer.inputs) {
      const Node& producer = graph_.producer(input);
      const int at = mesh_for(producer, producer.layer == kNone ? kNone : mesh_of_[producer.layer]);
      if (is_state(producer)) {
        has_parameters = true;
        if (mesh_for(producer, kNone) != kNone) return at;
      } else if (at != kNone && graph_.values[input].producer > newest) {
        newest = graph_.values[input].producer;
        mesh = at;
      }
    }
    return topology_.main != kNone && (has_parameters || mesh == kNone) ? topology_.main : mesh;
  }

  // An input, and its cast, belong to the first layer that reads them.
  int first_layer(ValueId value, const std::vector<std::vector<NodeId>>& readers) const {
    for (const NodeId n : readers[value]) {
      const Node& reader = graph_.nodes[n];
      if (reader.role != Role::forward) continue;
      const int layer =
          reader.layer != kNone ? reader.layer : first_layer(reader.outputs[0], readers);
      if (layer != kNone) return layer;
    }
    return kNone;
  }

  int operand_mesh(const Node& node) const {
    for (const ValueId input : node.inputs) {
      if (const int mesh = graph_.producer(input).mesh; mesh != Topology::kWorld) return mesh;
    }
    return Topology::kWorld;
  }

  Graph& graph_;
  const Topology& topology_;
  std::vector<int> mesh_of_;  // by layer
};

}  // namespace

void place(Graph& graph, const ParallelSettings& settings, const Topology& topology) {
  Placer(graph, settings, topology).place_nodes();
}

int stage_count(const PipelineSpec& pipeline, const Topology& topology) {
  const int devices = length(topology.devices);
  const int given = length(pipeline.cuts) + 1;
  int chunks = 1;
  if (pipeline.schedule == PipelineSchedule::interleaved) {
    chunks = pipeline.chunks > 0 ? pipeline.chunks : (given > 1 ? std::max(1, given / devices) : 2);
  }
  const int stages = devices * chunks;
  if (given > 1 && given != stages) {
    throw InputError(
        pipeline.where,
        fmt::format("the pipeline has {} stage{} and so needs {} cut{}, not {}", stages,
                    plural(stages), stages - 1, plural(stages - 1), given - 1));
  }
  return stages;
}

}  // namespace weft
