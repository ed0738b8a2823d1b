#include "weft/train/servers/graphs.hpp"

#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/compile/compiler.hpp"
#include "weft/deck/deck.hpp"
#include "weft/ir/op.hpp"
#include "weft/ir/order.hpp"
#include "weft/ops/emit.hpp"
#include "weft/sharding/servers.hpp"

namespace weft::train {
namespace {

const std::string& name_of(const Graph& graph, ValueId state) {
  return graph.producer(state).attrs.text("name");
}

void drop_dead_nodes(Graph& graph) {
  const std::vector<bool> live = live_nodes(graph);
  std::vector<NodeId> needed = count_to(length(graph.nodes));
  std::erase_if(needed, [&](NodeId n) { return !live[n]; });
  reorder(graph, needed);
  for (Layer& layer : graph.layers)
    std::erase_if(layer.inputs, [&](ValueId v) { return graph.values[v].producer == kNone; });
}

// The training step, with what is pushed as outputs in place of its updates.
Graph gradient_graph(const Deck& deck, const OpTable& ops, const Request& request) {
  Graph graph = serial_graph(deck, ops, {.gradient_scale = deck.parallel.gradient_scale}, request);
  for (const Update& update : std::exchange(graph.updates, {})) {
    const Node& state = graph.producer(update.state);
    const std::string& name = name_of(graph, update.state);
    if (ops::state_kind(state) == ops::StateKind::buffer) {
      graph.outputs.push_back({name + kPushed, update.value});
    } else if (is_sparse(state)) {
      graph.outputs.push_back({name + kPushedIds, graph.find(name + ":grad_ids")});
      graph.outputs.push_back({name + kPushed, graph.find(name + ":grad_rows")});
    } else if (ops::state_kind(state) == ops::StateKind::parameter) {
      graph.outputs.push_back({name + kPushed, graph.find(name + ":grad")});
    }
  }
  drop_dead_nodes(graph);
  return graph;
}

[[noreturn]] void refuse_table(const Graph& graph, ValueId table, const std::string& reason) {
  throw InputError(graph.layers[graph.producer(table).layer].where,
                   fmt::format("'{}' is sparse, so an asynchronous worker fetches its rows before "
                               "a step, but {}",
                               name_of(graph, table), reason));
}

std::vector<NodeId> lookups_of(const Graph& graph) {
  std::vector<NodeId> lookups;
  std::vector<bool> learned(graph.values.size(), false);
  for (NodeId n = 0; n < length(graph.nodes); ++n) {
    const Node& node = graph.nodes[n];
    bool from_state = is_state(node) || (node.region != kNone && learned[node.region]) ||
                      (node.rows != kNone && learned[node.rows]);
    for (const ValueId input : node.inputs) {
      from_state = from_state || learned[input];
      if (!is_sparse(graph.producer(input))) continue;
      const std::string& layer = graph.layers[node.layer].name;
      if (node.op->name != "embedding")
        refuse_table(graph, input, fmt::format("layer '{}' reads all of it", layer));
      if (learned[node.inputs[0]])
        refuse_table(graph, input, fmt::format("the ids of '{}' depend on parameters", layer));
      lookups.push_back(n);
    }
    for (const ValueId result : node.outputs) learned[result] = from_state;
  }
  return lookups;
}

void check_settings(const Deck& deck) {
  const ServerSpec& servers = deck.parallel.servers;
  const auto refuse_if = [&](bool set, const char* key) {
    if (!set) return;
    throw InputError(servers.where,
                     fmt::format("'mode: {}' does not go with {}, which needs steps that all ranks "
                                 "take together",
                                 to_string(servers.mode), key));
  };
  refuse_if(deck.output.profile.on, "output.profile");
  refuse_if(deck.train.cuda_graph, "train.cuda_graph");
}

// Zheng et al., 2017: the square of the gradient stands in for the Hessian's diagonal.
Val compensated(Val gradient, Val now, Val as_read, Val strength) {
  return gradient + gradient * gradient * (now - as_read) * strength;
}

}  // namespace

std::optional<Box> Served::box(int servers, int server) const {
  return server_box(shape, sparse(), servers, server);
}

std::vector<Served> served_state(const Deck& deck, const OpTable& ops) {
  check_settings(deck);
  const Graph graph = gradient_graph(deck, ops, training_request(deck, deck.data.batch));
  std::map<ValueId, Index> ids;
  for (const NodeId n : lookups_of(graph)) {
    const Node& lookup = graph.nodes[n];
    ids[lookup.inputs[1]] += volume(graph.type(lookup.inputs[0]).shape);
  }
  std::vector<Served> served;
  for (const Node& node : graph.nodes) {
    if (!is_state(node)) continue;
    const ValueId value = node.outputs[0];
    const std::string& name = name_of(graph, value);
    served.push_back({name, graph.type(value).shape, graph.type(value).dtype, ids[value],
                      ops::state_kind(node) == ops::StateKind::buffer,
                      std::ranges::count(graph.outputs, name + kPushed, &NamedValue::name) > 0});
  }
  return served;
}

WorkerGraphs worker_graphs(const Deck& deck, const OpTable& ops, const Request& request,
                           const std::vector<Served>& served) {
  WorkerGraphs graphs{.gradients = gradient_graph(deck, ops, request)};
  graphs.ids = graphs.gradients;
  graphs.ids.outputs.clear();

  Graph& graph = graphs.gradients;
  Builder builder(graph, ops);
  std::map<ValueId, std::pair<Val, Index>> slots;  // of each table, and how many are in use
  for (const NodeId n : lookups_of(graph)) {
    const ValueId ids = graph.nodes[n].inputs[0];
    const ValueId table = graph.nodes[n].inputs[1];
    const Served& tensor = *std::ranges::find(served, name_of(graph, table), &Served::name);
    graphs.ids.outputs.push_back({tensor.name, ids});

    builder.context = {.layer = graph.nodes[n].layer};
    auto& [all, used] = slots[table];
    if (!all) {
      all = ops::state(builder, tensor.name + kSlots, ops::StateKind::buffer, {tensor.most_ids},
                       DType::i64, {});
      graph.values[table].type.shape = tensor.fetched_shape();
      graph.nodes[graph.values[table].producer].attrs.set("shape", tensor.fetched_shape());
    }
    const Shape shape = graph.type(ids).shape;
    const Val own = ops::reshape(ops::slice(all, 0, used, used + volume(shape)), shape);
    graph.nodes[n].inputs[0] = own.id;
    used += volume(shape);
  }
  reorder(graph, count_to(length(graph.nodes)));
  return graphs;
}

Graph update_graph(const Deck& deck, const OpTable& ops, const std::vector<Served>& served,
                   int server) {
  const ServerSpec& servers = deck.parallel.servers;
  const Graph model = build_model(deck, deck.data.batch, true, ops);
  const std::vector<nn::Trainable> trainable =
      nn::trainable_parameters(model, deck.train.optimizer);

  Graph graph{.layers = {{"server"}}};
  Builder builder(graph, ops);
  builder.context = {.layer = 0};
  const DType dtype = model.type(model.find(deck.train.loss)).dtype;
  const Val loss = ops::input(builder, ":loss", {}, dtype);
  const Val norm = ops::input(builder, ":grad_norm", {}, dtype);
  // The update clips the sum once, so the term with the gradient's square needs the factor again.
  Val strength = ops::scalar(norm, servers.compensation);
  if (const double limit = deck.train.optimizer.clip_norm; limit > 0)
    strength = strength * (limit / ops::at_least(norm + 1e-6, limit));
  std::vector<nn::Gradient> gradients;
  for (const Served& tensor : served) {
    const std::optional<Box> box = tensor.box(servers.ranks, server);
    if (!box || !tensor.changes) continue;
    Shape shape = box->shape();
    const auto kind = tensor.buffer ? ops::StateKind::buffer : ops::StateKind::parameter;
    const Val state = ops::state(builder, tensor.name, kind, shape, tensor.dtype, {});
    if (tensor.sparse()) shape[0] = tensor.most_ids;
    const Val pushed = ops::input(builder, tensor.name + kPushed, shape, tensor.dtype);
    if (tensor.buffer) {
      graph.updates.push_back({state.id, pushed.id});
      continue;
    }
    nn::Gradient gradient{*std::ranges::find(trainable, tensor.name, &nn::Trainable::name), pushed};
    gradient.parameter.value = state.id;
    if (tensor.sparse())
      gradient.ids = ops::input(builder, tensor.name + kPushedIds, {shape[0]}, DType::i64);
    if (servers.mode == ServerMode::dc_asgd) {
      const Val as_read = ops::input(builder, tensor.name + kAsRead, shape, tensor.dtype);
      const Val now = tensor.sparse() ? ops::embedding(gradient.ids, state) : state;
      gradient.values = compensated(pushed, now, as_read, strength);
    }
    gradients.push_back(gradient);
  }
  nn::add_updates(deck.train.optimizer, gradients, loss, norm);
  return graph;
}

}  // namespace weft::train
