#include "weft/sharding/partials.hpp"

#include "weft/ir/op.hpp"

namespace weft {
namespace {

void add_axes(std::vector<int>& axes, const std::vector<int>& more) {
  for (const int axis : more) {
    if (!contains(axes, axis)) axes.push_back(axis);
  }
  std::ranges::sort(axes);
}

}  // namespace

void settle_layouts(const Graph& graph, NodeId n, const Assignment& assignment,
                    const std::vector<std::vector<NodeId>>& readers, Sharding& sharding) {
  const Node& node = graph.nodes[n];
  const Linearity linearity = node.op->linearity;
  const int operands = length(node.inputs);
  const auto size = [&](ValueId value) { return volume(graph.type(value).shape); };
  std::vector<Layout>& reads = sharding.reads[n];
  for (int i = 0; i < operands; ++i) reads.push_back(assignment.layout(i));

  // Another reader would have the operand reduced anyway.
  const auto may_pass = [&](int i) {
    const ValueId operand = node.inputs[i];
    const Layout& made = sharding.values[operand];
    return !made.partial.empty() && made.reduced() == reads[i] && length(readers[operand]) == 1 &&
           size(node.outputs[0]) <= size(operand) &&
           (made.combiner == Combiner::sum || linearity == Linearity::moves) &&
           std::ranges::none_of(made.partial, [&](int axis) { return assignment.uses(axis); });
  };

  // Each worker takes its own part of the sum; see ops/compression.hpp.
  if (node.op->name == "parts") reads[0].partial = assignment.layout(1).dims[0].axes;

  Layout passed;
  if (linearity == Linearity::jointly) {
    // A complete operand joins a partial sum as one rank's part. The forward pass does that only
    // for a bias; a residual has to be complete soon, so nothing is gained by waiting.
    bool worthwhile = true;
    for (int i = 0; i < operands; ++i) {
      if (may_pass(i)) {
        add_axes(passed.partial, sharding.values[node.inputs[i]].partial);
      } else if ((node.role == Role::forward || node.recomputed) &&
                 size(node.inputs[i]) == size(node.outputs[0])) {
        worthwhile = is_state(graph.producer(node.inputs[i])) && worthwhile;
      }
    }
    if (!worthwhile) passed.partial.clear();
    for (Layout& read : reads) read.partial = passed.partial;
  } else if (linearity != Linearity::none) {
    const int candidates = linearity == Linearity::either ? operands : 1;
    for (int i = 0; i < candidates && passed.partial.empty(); ++i) {
      if (may_pass(i)) passed = reads[i] = sharding.values[node.inputs[i]];
    }
  }

  for (int j = 0; j < length(node.outputs); ++j) {
    Layout layout = assignment.layout(operands + j);
    add_axes(layout.partial, assignment.reduced_axes(operands + j));
    if (!layout.partial.empty()) layout.combiner = assignment.rule().combiner;
    if (!passed.partial.empty()) layout.combiner = passed.combiner;
    add_axes(layout.partial, passed.partial);
    sharding.values[node.outputs[j]] = std::move(layout);
  }
}

}  // namespace weft
