#include "weft/train/state.hpp"

#include "weft/deck/deck.hpp"
#include "weft/ir/op.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/session.hpp"

namespace weft::train {
namespace {

io::Section section_of(ops::StateKind kind) {
  if (kind == ops::StateKind::parameter) return io::Section::params;
  return kind == ops::StateKind::buffer ? io::Section::buffers : io::Section::optimizer;
}

// The layers that share another's weight.
std::vector<io::Tie> weight_ties(const Deck& deck, const OpTable& ops) {
  const Graph graph = build_model(deck, deck.data.batch, true, ops);
  std::vector<io::Tie> ties;
  for (const Layer& layer : graph.layers) {
    if (layer.op != "linear" || layer.inputs.size() < 2) continue;
    const Node& weight = graph.producer(layer.inputs[1]);
    if (!is_state(weight)) continue;
    const io::Tie tie{layer.name + ".weight", weight.attrs.text("name")};
    if (tie.alias != tie.owner) ties.push_back(tie);
  }
  return ties;
}

io::WeightOptions weight_options(const Deck& deck, const OpTable& ops) {
  const InitSettings& init = deck.train.init;
  return {init.file, init.strict, init.skip, weight_ties(deck, ops), init.where};
}

}  // namespace

std::vector<io::TensorShard> state_tensors(const Session& session) {
  std::vector<io::TensorShard> tensors;
  tensors.reserve(session.state().size());
  for (const StateShard& shard : session.state()) {
    tensors.push_back({shard.name, section_of(shard.kind), shard.dtype, shard.global_shape,
                       shard.held, shard.box, shard.replica, shard.replicas, shard.data});
  }
  return tensors;
}

void load_state(const comm::World& world, const std::string& file, Session& session) {
  io::read_checkpoint(world, file, state_tensors(session), kernels::copy_to_device);
}

void save_state(const comm::World& world, const std::string& file, const io::Metadata& metadata,
                const Session& session) {
  io::write_checkpoint(world, file, metadata, state_tensors(session), kernels::copy_to_host);
}

std::vector<std::string> load_initial_weights(const comm::World& world, const Deck& deck,
                                              const OpTable& ops, Session& session) {
  return io::load_weights(world, weight_options(deck, ops), state_tensors(session),
                          kernels::copy_to_device);
}

void check_initial_weights(const Deck& deck, const OpTable& ops) {
  const Graph graph = build_model(deck, deck.data.batch, true, ops);
  std::vector<io::TensorShard> tensors;
  for (const Node& node : graph.nodes) {
    if (!is_state(node)) continue;
    const Type& type = graph.type(node.outputs[0]);
    tensors.push_back(
        {node.attrs.text("name"), section_of(ops::state_kind(node)), type.dtype, type.shape});
  }
  io::check_weights(weight_options(deck, ops), tensors);
}

}  // namespace weft::train
