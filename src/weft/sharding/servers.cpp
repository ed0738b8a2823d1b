#include "weft/sharding/servers.hpp"

#include "weft/ir/builder.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"

namespace weft {
namespace {

// The dim that leaves the smallest shards. In a near tie an earlier one wins, as its shards are
// longer runs of memory. A sparse table prefers its features: the servers then share the work of a
// step evenly whichever rows it reads, and have no partial look-ups to add up.
int spread_dim(const Shape& shape, bool sparse, int parts) {
  const auto largest = [&](int d) { return volume(shape) / shape[d] * ceil_div(shape[d], parts); };
  int best = sparse ? 1 : 0;
  for (int d = 0; d < length(shape); ++d) {
    if (largest(d) * 100 < largest(best) * 95) best = d;
  }
  return best;
}

class Mover {
 public:
  Mover(Graph& graph, const ParallelSettings& settings, const Topology& topology,
        const OpTable& ops)
      : graph_(graph),
        builder_(graph, ops),
        topology_(topology),
        data_(settings.data.text),
        readers_(consumers(graph)),
        after_(graph.nodes.size()) {}

  void run() {
    for (NodeId n = 0; n < length(after_); ++n) {
      Node& node = graph_.nodes[n];
      if (node.role == Role::update) {
        node.mesh = update_mesh(node);
      } else if (is_state(node)) {
        move_state(node);
      } else if (node.op->name == "embedding" && is_sparse(graph_.producer(node.inputs[1]))) {
        move_lookup(n);
      }
    }
    for (NodeId n = 0; n < length(after_); ++n) {
      const Node& node = graph_.nodes[n];
      if (is_state(node) && node.role == Role::forward && !is_sparse(node)) scatter_gradient(n);
    }
    std::vector<NodeId> order;
    for (NodeId n = 0; n < length(after_); ++n) {
      order.push_back(n);
      if (after_[n]) order.push_back(*after_[n]);
    }
    reorder(graph_, order);
  }

 private:
  int add_pin(const std::string& axis, int dim) {
    Pin pin{.dims = DimAxes(dim + 1)};
    if (dim >= 0) pin.dims[dim] = {axis};
    graph_.pins.push_back(std::move(pin));
    return length(graph_.pins) - 1;
  }

  int dim_for(ValueId value, bool sparse, int mesh) const {
    const Shape& shape = graph_.type(value).shape;
    return shape.empty() ? -1 : spread_dim(shape, sparse, topology_.meshes[mesh].size());
  }

  void move_state(Node& node) {
    const int dim = dim_for(node.outputs[0], is_sparse(node), topology_.servers);
    node.mesh = dim < 0 ? topology_.first_server : topology_.servers;
    node.pin = add_pin(kServerAxis, dim);
  }

  // The workers finish the new values of buffers. What all updates share runs on the servers.
  int update_mesh(const Node& node) const {
    if (node.origin != kNone) return graph_.nodes[node.origin].mesh;
    return node.layer == kNone && node.mesh != Topology::kWorld ? topology_.servers : node.mesh;
  }

  ValueId on_workers(ValueId value, int dim, const Builder::Context& context, int stage) {
    builder_.context = context;
    const ValueId result = builder_.emit("reshard", {builder_.val(value)}).id;
    Node& node = graph_.nodes.back();
    node.mesh = topology_.main;
    node.stage = stage;
    node.pin = add_pin(data_, dim);
    return result;
  }

  void repoint(NodeId reader, ValueId from, ValueId to) {
    std::ranges::replace(graph_.nodes[reader].inputs, from, to);
  }

  // The servers know nothing of the data axis, so the rows that they send are split on it anew.
  void move_lookup(NodeId n) {
    graph_.nodes[n].mesh = topology_.servers;
    const Node node = graph_.nodes[n];
    const ValueId rows = node.outputs[0];
    const ValueId split =
        on_workers(rows, 0, {node.role, node.layer, kNone, node.region}, node.stage);
    after_[n] = graph_.values[split].producer;
    for (const NodeId reader : readers_[rows]) repoint(reader, rows, split);
    // Their gradient stays split too.
    for (Node& later : graph_.nodes) {
      if (later.origin == n && !later.recomputed) later.ties.clear();
    }
  }

  // The workers reduce-scatter a gradient, so that each sends the servers a share of the sum.
  void scatter_gradient(NodeId parameter) {
    const Node node = graph_.nodes[parameter];
    const ValueId gradient = graph_.find(node.attrs.text("name") + ":grad");
    if (gradient == kNone) return;
    const ValueId share = on_workers(gradient, dim_for(gradient, false, topology_.main),
                                     {Role::update, node.layer, parameter}, node.stage);
    builder_.name(builder_.val(share), node.attrs.text("name") + ":grad_share");
    for (const NodeId n : readers_[gradient]) {
      const Node& reader = graph_.nodes[n];
      if (reader.role == Role::update && reader.origin == parameter) repoint(n, gradient, share);
    }
  }

  Graph& graph_;
  Builder builder_;
  const Topology& topology_;
  std::string data_;
  std::vector<std::vector<NodeId>> readers_;
  std::vector<std::optional<NodeId>>
      after_;  // for each node that was there, a new one to follow it
};

}  // namespace

std::optional<Box> server_box(const Shape& shape, bool sparse, int servers, int server) {
  Box box = Box::whole(shape);
  if (shape.empty()) return server == 0 ? std::optional(box) : std::nullopt;
  Range& range = box.ranges[spread_dim(shape, sparse, servers)];
  range = even_part(range, servers, server);
  return range.size() == 0 ? std::nullopt : std::optional(box);
}

void move_to_servers(Graph& graph, const ParallelSettings& settings, const Topology& topology,
                     const OpTable& ops) {
  Mover(graph, settings, topology, ops).run();
}

}  // namespace weft
