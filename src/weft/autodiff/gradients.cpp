#include "weft/autodiff/gradients.hpp"

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"
#include "weft/ops/emit.hpp"

namespace weft {
namespace {

class ReverseSweep {
 public:
  ReverseSweep(Builder& builder, const std::vector<Val>& sources)
      : builder_(builder),
        graph_(builder.graph()),
        varies_(graph_.values.size(), false),
        gradient_(graph_.values.size()) {
    for (const Val& source : sources) varies_[source.id] = true;
    for (const Node& node : graph_.nodes) {
      const bool fed = std::ranges::any_of(node.inputs, [&](ValueId v) { return varies_[v]; });
      if (fed && node.op->derivative) varies_[node.outputs[0]] = true;
    }
  }

  void run(Val loss, double scale) {
    if (!varies_[loss.id]) return;
    const NodeId last = graph_.values[loss.id].producer;
    follow(last);
    gradient_[loss.id] = ops::constant(builder_, scale, loss.dtype(), loss.shape());
    for (NodeId n = last; n >= 0; --n) {
      const Node& node = graph_.nodes[n];
      if (!node.inputs.empty() && gradient_[node.outputs[0]]) differentiate(n);
    }
  }

  Val gradient(Val source) const { return gradient_[source.id]; }

 private:
  void follow(NodeId origin) {
    builder_.context = {Role::backward, graph_.nodes[origin].layer, origin};
  }

  void differentiate(NodeId n) {
    const Node node = graph_.nodes[n];
    Derivative d{.attrs = node.attrs, .grad = gradient_[node.outputs[0]]};
    for (const ValueId v : node.inputs) {
      d.inputs.push_back(builder_.val(v));
      d.wanted.push_back(varies_[v]);
    }
    for (const ValueId v : node.outputs) d.outputs.push_back(builder_.val(v));
    d.results.resize(d.inputs.size());

    follow(n);
    const NodeId first = length(graph_.nodes);
    if (node.pin != kNone) {
      // The gradient passes through the pinned layout, and on to that of the operand.
      d.grad = builder_.emit("reshard", {d.grad});
    }
    node.op->derivative(d);
    for (NodeId made = first; made < length(graph_.nodes); ++made) tie(graph_.nodes[made], d);

    for (int i = 0; i < length(d.inputs); ++i) {
      if (d.wanted[i] && d.results[i]) accumulate(node.inputs[i], d.results[i]);
    }
  }

  // A gradient is best laid out like the value that it belongs to.
  static void tie(Node& node, const Derivative& d) {
    const auto slot_of = [&](ValueId v) {
      if (v == d.grad.id) return length(d.inputs);
      for (int i = 0; i < length(d.inputs); ++i) {
        if (v == d.inputs[i].id || v == d.results[i].id) return i;
      }
      for (int j = 0; j < length(d.outputs); ++j) {
        if (v == d.outputs[j].id) return length(d.inputs) + j;
      }
      return kNone;
    };
    for (const ValueId v : node.inputs) node.ties.push_back(slot_of(v));
    for (const ValueId v : node.outputs) node.ties.push_back(slot_of(v));
  }

  void accumulate(ValueId value, Val part) {
    require(part.shape() == graph_.type(value).shape, "a gradient has the shape of its value");
    if (!gradient_[value]) {
      gradient_[value] = part;
      return;
    }
    const NodeId producer = graph_.values[value].producer;
    follow(producer);
    gradient_[value] = gradient_[value] + part;
    graph_.nodes.back().ties = {kNone, kNone, length(graph_.nodes[producer].inputs)};
  }

  Builder& builder_;
  Graph& graph_;
  std::vector<bool> varies_;  // depends on a source
  std::vector<Val> gradient_;
};

}  // namespace

std::vector<Val> gradients(Val loss, const std::vector<Val>& sources, double scale) {
  if (volume(loss.shape()) != 1) {
    throw InputError("the loss must be one number, but it has shape " + to_string(loss.shape()));
  }
  Builder& builder = *loss.builder;
  const Builder::Context outer = builder.context;
  ReverseSweep sweep(builder, sources);
  sweep.run(loss, scale);
  builder.context = outer;
  std::vector<Val> results;
  results.reserve(sources.size());
  for (const Val& source : sources) results.push_back(sweep.gradient(source));
  return results;
}

}  // namespace weft
