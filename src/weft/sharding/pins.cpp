#include "weft/sharding/pins.hpp"

#include <fmt/core.h>

#include <map>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/ir/builder.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"
#include "weft/sharding/patterns.hpp"
#include "weft/sharding/topology.hpp"

namespace weft {
namespace {

void check_fit(const Pin& pin, const std::string& name, const Shape& shape) {
  if (pin.dims.size() <= shape.size()) return;
  throw InputError(pin.where, fmt::format("the layout has {} entries, but {} has shape {}",
                                          pin.dims.size(), name, to_string(shape)));
}

class PinWriter {
 public:
  PinWriter(Graph& graph, const OpTable& ops) : graph_(graph), builder_(graph, ops) {}

  void pin_batches(const Mention& axis) {
    if (axis.text.empty()) return;
    const int pin = add({.dims = {{axis.text}}, .optional = true, .where = axis.where});
    for (Node& node : graph_.nodes) {
      if (is_input(node) && graph_.type(node.outputs[0]).ndim() > 0) node.pin = pin;
    }
  }

  void pin_values(const std::vector<ShardSpec>& specs) {
    std::map<ValueId, int> chosen;
    for (const ShardSpec& spec : specs) {
      const int pin = add(spec.pin);
      bool matched = false;
      for (const auto& [name, value] : graph_.names) {
        // Of the names that Weft gives, only the lengths of a ragged dim can be pinned, and by no
        // pattern.
        const bool pinnable =
            !contains(name, ':') || (name == spec.pattern && is_input(graph_.producer(value)));
        if (!pinnable || !matches(spec.pattern, name)) continue;
        check_fit(spec.pin, "'" + name + "'", graph_.type(value).shape);
        chosen[value] = pin;
        matched = true;
      }
      if (!matched) {
        throw_no_match({spec.pattern, spec.pin.where}, "input, parameter or layer",
                       graph_.all_names());
      }
    }
    const NodeId original_nodes = length(graph_.nodes);
    std::vector<ValueId> renamed = count_to(length(graph_.values));
    for (const auto& [value, pin] : chosen) {
      Node& producer = graph_.nodes[graph_.values[value].producer];
      if (is_source(producer)) {
        producer.pin = pin;
      } else {
        renamed[value] = reshard(value, producer.layer, pin);
      }
    }
    const auto rename = [&](ValueId& value) { value = renamed[value]; };
    for (NodeId n = 0; n < original_nodes; ++n)
      std::ranges::for_each(graph_.nodes[n].inputs, rename);
    for (Layer& layer : graph_.layers) std::ranges::for_each(layer.inputs, rename);
    for (NamedValue& entry : graph_.names) rename(entry.value);
  }

  void pin_operands(const std::vector<OperandsSpec>& specs) {
    std::map<int, const OperandsSpec*> chosen;
    for (const OperandsSpec& spec : specs) {
      std::vector<std::string> known;
      bool matched = false;
      for (int layer = 0; layer < length(graph_.layers); ++layer) {
        known.push_back(graph_.layers[layer].name);
        if (!matches(spec.layers.text, known.back())) continue;
        chosen[layer] = &spec;
        matched = true;
      }
      if (!matched) throw_no_match(spec.layers, "layer", known);
    }
    for (const auto& [layer, spec] : chosen) force_operands(layer, *spec);
  }

 private:
  int add(Pin pin) {
    graph_.pins.push_back(std::move(pin));
    return length(graph_.pins) - 1;
  }

  ValueId reshard(ValueId value, int layer, int pin) {
    builder_.context = {.layer = layer, .region = graph_.producer(value).region};
    const ValueId result = builder_.emit("reshard", {builder_.val(value)}).id;
    graph_.nodes.back().pin = pin;
    return result;
  }

  void force_operands(int index, const OperandsSpec& spec) {
    const Layer& layer = graph_.layers[index];
    if (spec.layouts.size() > layer.inputs.size()) {
      throw InputError(
          spec.layers.where,
          fmt::format("layer '{}' has {} operand{}, but {} layouts are given", layer.name,
                      layer.inputs.size(), plural(length(layer.inputs)), spec.layouts.size()));
    }
    const NodeId readers = length(graph_.nodes);
    for (int i = 0; i < length(spec.layouts); ++i) {
      const ValueId value = layer.inputs[i];
      const Pin pin{.dims = spec.layouts[i], .forced = true, .where = spec.layers.where};
      check_fit(pin, fmt::format("operand {} of '{}'", i, layer.name), graph_.type(value).shape);
      const ValueId pinned = reshard(value, index, add(pin));
      // A value that the layer takes again leaves its later reads to that operand.
      int reads = std::count(layer.inputs.begin() + i, layer.inputs.end(), value) > 1 ? 1 : -1;
      for (NodeId n = 0; n < readers; ++n) {
        Node& node = graph_.nodes[n];
        if (node.layer != index || node.outputs[0] == value) continue;
        for (ValueId& input : node.inputs) {
          if (input != value || reads == 0) continue;
          input = pinned;
          --reads;
        }
      }
    }
  }

  Graph& graph_;
  Builder builder_;
};

}  // namespace

void insert_pins(Graph& graph, const ParallelSettings& settings, const OpTable& ops) {
  const int original_nodes = length(graph.nodes);
  PinWriter writer(graph, ops);
  writer.pin_batches(settings.data);
  writer.pin_values(settings.shard);
  writer.pin_operands(settings.operands);

  // The pin of a result comes straight after it, and that of an operand just before its use.
  std::vector<std::vector<NodeId>> after(original_nodes);
  for (NodeId n = original_nodes; n < length(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    if (!graph.pins[node.pin].forced) after[graph.values[node.inputs[0]].producer].push_back(n);
  }
  std::vector<NodeId> order;
  for (NodeId n = 0; n < original_nodes; ++n) {
    order.push_back(n);
    order.insert(order.end(), after[n].begin(), after[n].end());
  }
  reorder(graph, order);
}

bool has_axes(const Mesh& mesh, const Pin& pin) {
  for (const std::vector<std::string>& names : pin.dims) {
    for (const std::string& name : names) {
      if (mesh.find_axis(name) < 0) return false;
    }
  }
  return true;
}

std::optional<Layout> pinned_layout(const Pin& pin, const Shape& shape, int mesh_index,
                                    const Mesh& mesh) {
  check_fit(pin, "the value", shape);
  if (pin.optional && !has_axes(mesh, pin)) return std::nullopt;
  Layout layout = Layout::whole(mesh_index, shape);
  std::vector<std::string> used;
  for (int d = 0; d < length(pin.dims); ++d) {
    for (const std::string& name : pin.dims[d]) {
      if (mesh.find_axis(name) < 0) throw_unknown_axis(mesh, {name, pin.where});
      if (contains(used, name)) {
        throw InputError(pin.where, fmt::format("the layout uses axis '{}' twice", name));
      }
      used.push_back(name);
      if (const int axis = active_axis(mesh, name); axis >= 0) {
        layout.dims[d] = layout.dims[d].nested(axis, mesh);
      }
    }
  }
  return layout;
}

}  // namespace weft
