#include "weft/nn/sparse_tables.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"
#include "weft/ops/emit.hpp"

namespace weft::nn {
namespace {

// A node that a gradient could come back through, other than a sparse look-up. Null if none.
const Node* dense_reader(const Graph& graph, ValueId table) {
  std::vector<ValueId> copies{table};
  for (const Node& node : graph.nodes) {
    const auto is_table = [&](ValueId v) { return contains(copies, v); };
    if (!node.op->derivative || std::ranges::none_of(node.inputs, is_table)) continue;
    if (node.op->name == "reshard") {
      copies.push_back(node.outputs[0]);
    } else if (std::ranges::count(graph.lookups, node.outputs[0], &SparseLookup::result) == 0) {
      return &node;
    }
  }
  return nullptr;
}

}  // namespace

void check_sparse_tables(const Graph& graph, const std::vector<Trainable>& parameters,
                         const OptimizerSettings& optimizer) {
  for (const Trainable& parameter : parameters) {
    const Node& table = graph.producer(parameter.value);
    if (!is_sparse(table)) continue;
    const auto refusal = [&](const std::string& reason) {
      return InputError(graph.layers[table.layer].where,
                        fmt::format("'{}' is sparse, but {}", parameter.name, reason));
    };
    if (const Node* reader = dense_reader(graph, parameter.value)) {
      throw refusal(
          fmt::format("layer '{}' gives it a dense gradient", graph.layers[reader->layer].name));
    }
    if (optimizer.momentum != 0) throw refusal("momentum would move rows that a step has not read");
    if (parameter.weight_decay != 0) {
      throw refusal(
          fmt::format("weight decay would move rows that a step has not read; set "
                      "train.params: {{{}: {{weight_decay: 0}}}}",
                      parameter.name));
    }
  }
}

ops::SparseRows sparse_gradient(ValueId table, const std::vector<SparseLookup>& lookups,
                                const std::vector<Val>& gradients) {
  std::vector<Val> ids;
  std::vector<Val> values;
  for (int i = 0; i < length(lookups); ++i) {
    if (lookups[i].table != table || !gradients[i]) continue;
    Builder& builder = *gradients[i].builder;
    const Val counted =
        ops::counted_ids(builder.val(lookups[i].ids), builder.val(lookups[i].counted));
    const Index count = volume(counted.shape());
    ids.push_back(ops::reshape(counted, {count}));
    values.push_back(ops::reshape(gradients[i], {count, gradients[i].extent(-1)}));
  }
  require(!ids.empty(), "a table with a gradient has a look-up with one");
  if (ids.size() == 1) return ops::merge_rows(ids[0], values[0]);
  const Val all_ids = ops::concat(ids, 0);
  return ops::merge_rows(all_ids, ops::concat(values, 0));
}

}  // namespace weft::nn
