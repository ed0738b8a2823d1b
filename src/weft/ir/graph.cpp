#include "weft/ir/graph.hpp"

#include <fmt/core.h>

#include <array>

#include "weft/base/names.hpp"
#include "weft/ir/op.hpp"

namespace weft {

ValueId Graph::find(std::string_view name) const {
  for (const NamedValue& entry : names) {
    if (entry.name == name) return entry.value;
  }
  return kNone;
}

std::vector<std::string> Graph::all_names() const {
  std::vector<std::string> all;
  all.reserve(names.size());
  for (const NamedValue& entry : names) all.push_back(entry.name);
  return all;
}

std::vector<std::vector<NodeId>> consumers(const Graph& graph) {
  std::vector<std::vector<NodeId>> readers(graph.values.size());
  for (NodeId n = 0; n < length(graph.nodes); ++n) {
    for (const ValueId input : graph.nodes[n].inputs) readers[input].push_back(n);
  }
  return readers;
}

std::vector<std::string> labels(const Graph& graph) {
  std::vector<std::string> label(graph.values.size());
  for (const NamedValue& entry : graph.names) {
    if (label[entry.value].empty()) label[entry.value] = entry.name;
  }
  for (ValueId v = 0; v < length(label); ++v) {
    if (!label[v].empty() || graph.values[v].producer == kNone) continue;
    const int layer = graph.producer(v).layer;
    label[v] = fmt::format("{}%{}", layer == kNone ? "" : graph.layers[layer].name, v);
  }
  return label;
}

std::string_view to_string(Role role) {
  constexpr std::array<std::string_view, 3> kNames{"forward", "backward", "update"};
  return kNames.at(static_cast<std::size_t>(role));
}

std::string to_string(const Type& type) {
  return fmt::format("{}{}{}", to_string(type.dtype), to_string(type.shape),
                     type.channels_last ? " channels_last" : "");
}

std::string to_string(const Graph& graph) {
  const std::vector<std::string> label = labels(graph);
  std::string text;
  for (const Node& node : graph.nodes) {
    const std::string results =
        join(node.outputs, [&](ValueId v) { return label[v] + ": " + to_string(graph.type(v)); });
    text +=
        fmt::format("{:<8} {} = {}({}){}", to_string(node.role), results, node.op->name,
                    join(node.inputs, [&](ValueId v) { return label[v]; }), to_string(node.attrs));
    if (node.region != kNone) text += " if " + label[node.region];
    if (node.rows != kNone) text += " on rows " + label[node.rows];
    text += '\n';
  }
  for (const Update& update : graph.updates) {
    text += fmt::format("{} <- {}\n", label[update.state], label[update.value]);
  }
  for (const NamedValue& output : graph.outputs) text += "output " + label[output.value] + "\n";
  return text;
}

}  // namespace weft
