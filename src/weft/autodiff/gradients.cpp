#include "weft/autodiff/gradients.hpp"

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/regions.hpp"
#include "weft/ops/define.hpp"
#include "weft/ops/emit.hpp"

namespace weft {
namespace {

class ReverseSweep {
 public:
  // With `in_forward`, the nodes join the layer that is being built.
  ReverseSweep(Builder& builder, const std::vector<Val>& sources, bool in_forward)
      : builder_(builder),
        outer_(builder.context),
        in_forward_(in_forward),
        graph_(builder.graph()),
        varies_(graph_.values.size(), false),
        gradient_(graph_.values.size()) {
    for (const Val& source : sources) varies_[source.id] = true;
    for (const Node& node : graph_.nodes) {
      const bool fed = std::ranges::any_of(node.inputs, [&](ValueId v) { return varies_[v]; });
      if (!fed || !node.op->derivative) continue;
      for (const ValueId v : node.outputs)
        varies_[v] = varies_[v] || is_float(graph_.type(v).dtype);
    }
  }

  // `seed` makes the gradient of `result`.
  std::vector<Val> run(Val result, const std::function<Val()>& seed,
                       const std::vector<Val>& sources) && {
    const NodeId last = graph_.values[result.id].producer;
    if (varies_[result.id]) {
      follow(last);
      gradient_[result.id] = seed();
    }
    for (NodeId n = last; n >= 0; --n) {
      if (is_reached(graph_.nodes[n])) differentiate(n);
    }
    builder_.context = outer_;
    std::vector<Val> results;
    results.reserve(sources.size());
    for (const Val& source : sources) results.push_back(gradient_[source.id]);
    return results;
  }

 private:
  void follow(NodeId origin) {
    const Node& node = graph_.nodes[origin];
    builder_.context = in_forward_ ? outer_ : Builder::Context{Role::backward, node.layer, origin};
    builder_.context.region = node.region;
  }

  bool is_reached(const Node& node) const {
    if (std::ranges::none_of(node.inputs, [&](ValueId v) { return varies_[v]; })) return false;
    for (int o = 1; o < length(node.outputs); ++o) {
      if (gradient_[node.outputs[o]]) throw ops::no_derivative(graph_, node);
    }
    return static_cast<bool>(gradient_[node.outputs[0]]);
  }

  void differentiate(NodeId n) {
    const Node node = graph_.nodes[n];
    Derivative d{.attrs = node.attrs, .grad = gradient_[node.outputs[0]], .again = in_forward_};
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
    for (NodeId made = first; !in_forward_ && made < length(graph_.nodes); ++made)
      tie(graph_.nodes[made], d);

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
    // Where both parts are zero, so is their sum.
    builder_.context.region = common_region(graph_, graph_.producer(gradient_[value].id).region,
                                            graph_.producer(part.id).region);
    gradient_[value] = gradient_[value] + part;
    if (!in_forward_)
      graph_.nodes.back().ties = {kNone, kNone, length(graph_.nodes[producer].inputs)};
  }

  Builder& builder_;
  Builder::Context outer_;
  bool in_forward_;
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
  const auto seed = [&] { return ops::constant(builder, scale, loss.dtype(), loss.shape()); };
  return ReverseSweep(builder, sources, false).run(loss, seed, sources);
}

std::vector<Val> forward_gradients(Val result, Val weights, const std::vector<Val>& sources) {
  return ReverseSweep(*result.builder, sources, true).run(result, [&] { return weights; }, sources);
}

}  // namespace weft
