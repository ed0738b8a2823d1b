#include <fmt/core.h>

#include <limits>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/ir/op.hpp"
#include "weft/sharding/placement.hpp"

namespace weft {
namespace {

// Rough prices in FLOPs: of writing an element, and of sending one to another stage.
constexpr double kWriteCost = 20;
constexpr double kSendCost = 100;

struct LayerCosts {
  std::vector<double> before;    // of all layers before each one
  std::vector<double> crossing;  // of the values that a cut before each layer would send
};

LayerCosts layer_costs(const Graph& graph) {
  const std::size_t layers = graph.layers.size();
  LayerCosts costs{std::vector<double>(layers + 1), std::vector<double>(layers + 1)};
  const std::vector<std::vector<NodeId>> readers = consumers(graph);
  for (const Node& node : graph.nodes) {
    if (node.layer == kNone || is_source(node)) continue;
    const auto elements = static_cast<double>(volume(graph.type(node.outputs[0]).shape));
    costs.before[node.layer + 1] += flops_of(graph, node) + kWriteCost * elements;
    int last = node.layer;
    for (const NodeId n : readers[node.outputs[0]]) last = std::max(last, graph.nodes[n].layer);
    for (int cut = node.layer + 1; cut <= last; ++cut) costs.crossing[cut] += kSendCost * elements;
  }
  for (std::size_t layer = 0; layer < layers; ++layer)
    costs.before[layer + 1] += costs.before[layer];
  return costs;
}

}  // namespace

std::vector<Mention> balanced_cuts(const Graph& forward, int stages, const std::string& where) {
  const int layers = length(forward.layers);
  if (stages > layers) {
    throw InputError(where, fmt::format("the pipeline has {} stages, but the model only {} layer{}",
                                        stages, layers, plural(layers)));
  }
  const LayerCosts costs = layer_costs(forward);
  // dearest[end]: the least cost of the dearest stage, with the layers before `end` in s stages.
  std::vector<double> dearest(layers + 1, std::numeric_limits<double>::infinity());
  dearest[0] = 0;
  std::vector<std::vector<int>> start(stages, std::vector<int>(layers + 1));
  for (int s = 0; s < stages; ++s) {
    for (int end = layers; end >= 0; --end) {
      dearest[end] = std::numeric_limits<double>::infinity();
      for (int first = s; first < end; ++first) {
        const double cost =
            std::max(dearest[first], costs.before[end] - costs.before[first] +
                                         costs.crossing[first] + costs.crossing[end]);
        if (cost >= dearest[end]) continue;
        dearest[end] = cost;
        start[s][end] = first;
      }
    }
  }
  std::vector<Mention> cuts(stages - 1);
  for (int s = stages - 1, end = layers; s > 0; --s) {
    end = start[s][end];
    cuts[s - 1] = {forward.layers[end].name, where};
  }
  return cuts;
}

}  // namespace weft
