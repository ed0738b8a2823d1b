#include "weft/ir/op.hpp"

#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/ir/call.hpp"

namespace weft {

Signature signature(const Graph& graph, const Node& node) {
  Signature types{.attrs = node.attrs};
  for (const ValueId v : node.inputs) types.inputs.push_back(graph.type(v));
  for (const ValueId v : node.outputs) types.outputs.push_back(graph.type(v));
  return types;
}

void OpTable::add(OpDef op) {
  if (!op.infer || !op.rule) {
    throw Error(fmt::format("op '{}' needs type inference and a factor rule", op.name));
  }
  const std::string name = op.name;
  if (!ops_.emplace(name, std::move(op)).second) {
    throw Error(fmt::format("op '{}' is defined twice", name));
  }
}

const OpDef& OpTable::at(std::string_view name) const {
  const OpDef* op = find(name);
  if (op == nullptr) throw Error(fmt::format("there is no op '{}'", name));
  return *op;
}

const OpDef* OpTable::find(std::string_view name) const {
  const auto found = ops_.find(name);
  return found == ops_.end() ? nullptr : &found->second;
}

std::vector<std::string> OpTable::names() const {
  std::vector<std::string> all;
  all.reserve(ops_.size());
  for (const auto& entry : ops_) all.push_back(entry.first);
  return all;
}

Rule rule_of(const Graph& graph, const Node& node) { return node.op->rule(signature(graph, node)); }

double flops_of(const Graph& graph, const Node& node) {
  return node.op->flops ? node.op->flops(signature(graph, node)) : 0;
}

double flops_of(const Call& call, const OpTable& ops) {
  const OpDef* op = ops.find(call.kernel);
  if (op == nullptr || !op->flops) return 0;
  Signature local{.attrs = call.attrs};
  for (const TensorSpec& t : call.inputs)
    local.inputs.push_back({t.shape, t.dtype, t.channels_last});
  for (const TensorSpec& t : call.outputs)
    local.outputs.push_back({t.shape, t.dtype, t.channels_last});
  return op->flops(local);
}

bool is_input(const Node& node) { return node.op->name == "input"; }
bool is_state(const Node& node) { return node.op->name == "state"; }
bool is_sparse(const Node& node) { return is_state(node) && node.attrs.flag("sparse"); }

}  // namespace weft
