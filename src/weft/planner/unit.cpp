#include "weft/planner/unit.hpp"

#include <map>

#include "weft/ir/order.hpp"
#include "weft/ops/lower.hpp"

namespace weft::planner {
namespace {

Call global_call(const GraphFacts& facts, const Node& node) {
  Call call{.attrs = node.attrs};
  const auto spec = [&](ValueId v) {
    const Type& type = facts.graph.type(v);
    TensorSpec whole = TensorSpec::whole(type.shape, type.dtype);
    whole.channels_last = type.channels_last;
    return whole;
  };
  for (const ValueId v : node.inputs) call.inputs.push_back(spec(v));
  for (const ValueId v : node.outputs) call.outputs.push_back(spec(v));
  for (int i = 0; facts.bf16 && i < node.op->bf16_operands; ++i) call.inputs[i].dtype = DType::bf16;
  return is_source(node) ? Call{} : lower(*node.op, std::move(call));
}

bool is_view(const Node& node) {
  const std::string& name = node.op->name;
  return name == "reshape" || name == "identity" || name == "stop_gradient" || name == "reshard";
}

class UnitMaker {
 public:
  UnitMaker(const GraphFacts& facts, int layer)
      : facts_(facts), graph_(facts.graph), layer_(layer), nodes_(facts.nodes[layer]) {}

  Outline::Unit run() && {
    for (const NodeId n : nodes_) add_operation(n);
    for (int i = 0; i < length(nodes_); ++i) link_to_origin(i);
    name_strands();
    for (int i = 0; i < length(nodes_); ++i) weigh(i);
    if (layer_ < length(graph_.layers)) {
      for (const ValueId v : graph_.layers[layer_].inputs)
        unit_.operands.push_back(tensors_.contains(v) ? tensors_.at(v) : kNone);
    }
    find_splittable();
    return std::move(unit_);
  }

 private:
  int fresh() {
    parents_.push_back(length(parents_));
    return parents_.back();
  }

  int root(int item) {
    while (parents_[item] != item) item = parents_[item] = parents_[parents_[item]];
    return item;
  }

  void link(int a, int b) { parents_[root(a)] = root(b); }

  int tensor_for(ValueId v) {
    const auto [entry, is_new] = tensors_.emplace(v, length(unit_.tensors));
    if (!is_new) return entry->second;
    const Type& type = graph_.type(v);
    Outline::Tensor tensor{.shape = type.shape,
                           .element_bytes = static_cast<double>(size_of(type.dtype)),
                           .reads = length(facts_.readers[v]),
                           .is_state = is_state(graph_.producer(v))};
    for (int d = 0; d < type.ndim(); ++d) tensor.strands.push_back(fresh());
    unit_.tensors.push_back(std::move(tensor));
    values_.push_back(v);
    return entry->second;
  }

  void add_operation(NodeId n) {
    const Node& node = graph_.nodes[n];
    const Call call = global_call(facts_, node);
    Outline::Operation op{.role = node.role,
                          .linearity = node.op->linearity,
                          .rule = rule_of(graph_, node),
                          .inputs = length(node.inputs),
                          .load = workload_of(call, facts_.ops),
                          .is_generated = node.inputs.empty() && !is_source(node)};
    for (double& amount : op.load.amounts) amount *= node.share;
    // The gradient of a pinned value passes through the same layout.
    const bool mirrors = node.op->name == "reshard" && node.origin != kNone;
    if (const int pin = (mirrors ? graph_.nodes[node.origin] : node).pin; pin != kNone)
      op.pin = &graph_.pins[pin];
    for (std::size_t f = 0; f < op.rule.factors.size(); ++f) op.strands.push_back(fresh());
    for (const auto* side : {&node.inputs, &node.outputs}) {
      for (const ValueId v : *side) {
        const Outline::Slot& slot =
            op.slots.emplace_back(tensor_for(v), op.rule.slot(length(op.slots)));
        Outline::Tensor& tensor = unit_.tensors[slot.tensor];
        if (side == &node.outputs) tensor.producer = length(unit_.operations);
        for (std::size_t d = 0; d < slot.dims.size(); ++d) {
          if (slot.dims[d].factor >= 0) link(tensor.strands[d], op.strands[slot.dims[d].factor]);
        }
      }
    }
    // A split that takes refuge for the length of the op goes back afterwards.
    if (op.rule.refuge >= 0) link_dims(op.slots[0].tensor, op.slots[op.inputs].tensor);
    op.rule.inputs.clear();
    op.rule.outputs.clear();
    unit_.has_products = unit_.has_products || op.load.product;
    unit_.has_pins = unit_.has_pins || op.pin != nullptr;
    is_map_.push_back(call.kernel == "map");
    if (is_state(node)) add_parameter(n, op.slots[0].tensor);
    unit_.operations.push_back(std::move(op));
  }

  void link_dims(int a, int b) {
    const Outline::Tensor& first = unit_.tensors[a];
    const Outline::Tensor& second = unit_.tensors[b];
    for (std::size_t d = 0; first.shape == second.shape && d < first.shape.size(); ++d)
      link(first.strands[d], second.strands[d]);
  }

  void add_parameter(NodeId n, int tensor) {
    const ValueId value = graph_.nodes[n].outputs[0];
    Outline::Parameter parameter{.tensor = tensor};
    for (const SparseLookup& lookup : graph_.lookups) {
      if (lookup.table == value)
        parameter.rows_read += static_cast<double>(volume(graph_.type(lookup.ids).shape));
    }
    for (const NodeId reader : facts_.readers[value])
      parameter.is_rounded |= facts_.bf16 && graph_.nodes[reader].op->bf16_operands > 0;
    for (const NodeId u : facts_.updates[n]) {
      const Node& node = graph_.nodes[u];
      parameter.is_trained = graph_.nodes[n].attrs.text("kind") == "parameter";
      if (is_state(node)) ++parameter.moments;
      if (graph_.type(node.outputs[0]).shape != graph_.type(value).shape || parameter.rows_read > 0)
        continue;
      parameter.operations += workload_of(global_call(facts_, node), facts_.ops).amounts[kWork] /
                              static_cast<double>(volume(graph_.type(value).shape));
    }
    unit_.parameters.push_back(parameter);
  }

  void link_to_origin(int i) {
    const Node& node = graph_.nodes[nodes_[i]];
    const auto origin = std::ranges::find(nodes_, node.origin) - nodes_.begin();
    for (int slot = 0; origin < length(nodes_) && slot < length(node.ties); ++slot) {
      if (node.ties[slot] == kNone) continue;
      link_dims(unit_.operations[i].slots[slot].tensor,
                unit_.operations[origin].slots[node.ties[slot]].tensor);
    }
  }

  // Numbers the strands from 0. A dim that no factor reaches has none.
  void name_strands() {
    std::map<int, int> numbers;
    for (Outline::Operation& op : unit_.operations) {
      for (int& strand : op.strands)
        strand = numbers.emplace(root(strand), length(numbers)).first->second;
    }
    for (Outline::Tensor& tensor : unit_.tensors) {
      for (int& strand : tensor.strands) {
        const auto found = numbers.find(root(strand));
        strand = found == numbers.end() ? kNone : found->second;
      }
    }
  }

  // Whether a value stays within the map, or the product, that makes and reads it.
  bool is_fused(ValueId v, NodeId reader) const {
    const auto place = [&](NodeId n) { return std::ranges::find(nodes_, n) - nodes_.begin(); };
    const auto from = place(graph_.values[v].producer);
    const auto to = place(reader);
    if (from == length(nodes_) || to == length(nodes_) || !is_map_[to]) return false;
    const Outline::Operation& producer = unit_.operations[from];
    return producer.is_generated ||
           (producer.role == unit_.operations[to].role &&
            (is_map_[from] || (producer.load.product && length(facts_.readers[v]) == 1)));
  }

  void weigh(int i) {
    const Node& node = graph_.nodes[nodes_[i]];
    Outline::Operation& op = unit_.operations[i];
    for (int s = 0; s < length(op.slots); ++s) {
      Outline::Slot& slot = op.slots[s];
      Outline::Tensor& tensor = unit_.tensors[slot.tensor];
      const ValueId v = values_[slot.tensor];
      const std::vector<NodeId>& readers = facts_.readers[v];
      if (s >= op.inputs) {
        const bool fused = std::ranges::all_of(readers, [&](NodeId n) { return is_fused(v, n); });
        slot.traffic = fused ? 0 : tensor.element_bytes;
        continue;
      }
      const bool rounded = facts_.bf16 && s < node.op->bf16_operands;
      slot.traffic = is_fused(v, nodes_[i]) ? 0 : (rounded ? 2 : tensor.element_bytes);
      const ValueId base = facts_.base[v];
      const Node& maker = graph_.producer(base);
      if (is_sparse(maker)) {
        slot.traffic *=
            std::min(1.0, static_cast<double>(volume(graph_.type(node.outputs[0]).shape)) /
                              static_cast<double>(volume(tensor.shape)));
      }
      slot.old = maker.role != node.role || is_state(maker);
      if (maker.inputs.empty()) continue;
      if (maker.role == Role::forward && node.role == Role::backward) {
        slot.kept =
            (facts_.read_unrounded[base] ? tensor.element_bytes : 2) / facts_.backward_reads[base];
      }
      const int from = facts_.owner[graph_.values[v].producer];
      if (node.role == Role::forward && from != kNone &&
          facts_.regions[from] != facts_.regions[layer_]) {
        const auto forward = [&](NodeId n) { return graph_.nodes[n].role == Role::forward; };
        tensor.boundary += 1.0 / static_cast<double>(std::ranges::count_if(readers, forward));
      }
    }
  }

  void find_splittable() {
    std::vector<int> ends = unit_.operands;
    if (layer_ >= length(graph_.layers)) ends = {0};
    for (const int t : ends) {
      if (t == kNone) continue;
      const Outline::Tensor& tensor = unit_.tensors[t];
      if (const int dim = facts_.batch_dim[values_[t]]; dim >= 0 && unit_.batch == kNone)
        unit_.batch = tensor.strands[dim];
      for (std::size_t d = 0; d < tensor.shape.size(); ++d) {
        const int strand = tensor.strands[d];
        if (strand != kNone && tensor.shape[d] > 1 && !contains(unit_.splittable, strand))
          unit_.splittable.push_back(strand);
      }
    }
  }

  const GraphFacts& facts_;
  const Graph& graph_;
  int layer_;
  const std::vector<NodeId>& nodes_;
  Outline::Unit unit_;
  std::map<ValueId, int> tensors_;
  std::vector<ValueId> values_;  // by tensor
  std::vector<bool> is_map_;     // by operation
  std::vector<int> parents_;     // a union-find forest over factors and dims
};

}  // namespace

void trace_values(GraphFacts& facts) {
  const Graph& graph = facts.graph;
  facts.batch_dim.assign(graph.values.size(), -1);
  facts.base = count_to(length(graph.values));
  facts.backward_reads.assign(graph.values.size(), 0);
  facts.read_unrounded.assign(graph.values.size(), false);
  facts.updates.resize(graph.nodes.size());
  for (NodeId n = 0; n < length(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    if (!facts.live[n]) continue;
    if (is_view(node)) facts.base[node.outputs[0]] = facts.base[node.inputs[0]];
    if (node.role == Role::update && node.origin != kNone) facts.updates[node.origin].push_back(n);
    for (int i = 0; node.role == Role::backward && i < length(node.inputs); ++i) {
      const ValueId base = facts.base[node.inputs[i]];
      ++facts.backward_reads[base];
      if (!facts.bf16 || i >= node.op->bf16_operands) facts.read_unrounded[base] = true;
    }
    if (node.role != Role::forward) continue;
    if (is_input(node)) facts.batch_dim[node.outputs[0]] = 0;
    const auto carrier =
        std::ranges::find_if(node.inputs, [&](ValueId v) { return facts.batch_dim[v] >= 0; });
    if (carrier == node.inputs.end()) continue;
    const Rule rule = rule_of(graph, node);
    const int factor = rule.inputs[carrier - node.inputs.begin()][facts.batch_dim[*carrier]].factor;
    for (int o = 0; factor >= 0 && o < length(node.outputs); ++o)
      facts.batch_dim[node.outputs[o]] = dim_of(rule.outputs[o], factor);
  }
}

Outline::Unit unit_of(const GraphFacts& facts, int layer) { return UnitMaker(facts, layer).run(); }

}  // namespace weft::planner
