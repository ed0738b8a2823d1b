#include "weft/inference/model.hpp"

#include <fmt/core.h>

#include <array>
#include <string_view>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/comm/world.hpp"
#include "weft/ir/op.hpp"
#include "weft/runtime/session.hpp"
#include "weft/train/run_directory.hpp"
#include "weft/train/same_input.hpp"
#include "weft/train/stored_model.hpp"

namespace weft::inference {
namespace {

// For each value, whether one of the named values depends on it.
std::vector<bool> needed_by(const Graph& graph, const Names& names) {
  std::vector<bool> needed(graph.values.size(), false);
  for (const std::string& name : names) {
    const ValueId value = graph.find(name);
    needed[value] = true;
    if (graph.ragged.contains(value))
      needed[graph.lengths[graph.ragged.at(value).lengths].value] = true;
  }
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (std::ranges::none_of(node->outputs, [&](ValueId value) { return needed[value]; })) continue;
    for (const ValueId value : node->inputs) needed[value] = true;
    if (node->region != kNone) needed[node->region] = true;
  }
  return needed;
}

bool is_outside(const Graph& graph, ValueId value) { return graph.producer(value).region == kNone; }

// The decoders, or else the first operand of each loss layer that is not plain data. In a model
// with neither, the last layer that has a value for each sample.
Names default_outputs(const Deck& deck, const Graph& graph) {
  Names outputs;
  for (const Layer& layer : graph.layers) {
    if (layer.op.ends_with("_decode") && is_outside(graph, graph.find(layer.name)))
      outputs.push_back(layer.name);
  }
  if (!outputs.empty()) return outputs;
  constexpr std::array<std::string_view, 5> kLosses{"cross_entropy", "mse", "bce_with_logits",
                                                    "ctc", "crf"};
  const std::vector<bool> needed = graph.find(deck.train.loss) == kNone
                                       ? std::vector<bool>(graph.values.size(), true)
                                       : needed_by(graph, {deck.train.loss});
  std::vector<bool> learned(graph.values.size(), false);
  for (const Node& node : graph.nodes) {
    const bool any = std::ranges::any_of(node.inputs, [&](ValueId v) { return learned[v]; });
    for (const ValueId value : node.outputs) learned[value] = any || is_state(node);
  }
  std::string last;
  for (const Layer& layer : graph.layers) {
    const ValueId result = graph.find(layer.name);
    if (result == kNone || !needed[result] || !is_outside(graph, result)) continue;
    const Shape& shape = graph.type(result).shape;
    if (!shape.empty() && shape[0] == deck.data.batch) last = layer.name;
    if (!contains(kLosses, layer.op)) continue;
    const auto prediction =
        std::ranges::find_if(layer.inputs, [&](ValueId v) { return learned[v]; });
    if (prediction == layer.inputs.end()) continue;
    const auto named = std::ranges::find(graph.names, *prediction, &NamedValue::value);
    if (named != graph.names.end() && !contains(outputs, named->name)) {
      outputs.push_back(named->name);
    }
  }
  if (!outputs.empty()) return outputs;
  if (last.empty()) throw InputError("no layer has a value for each sample; name the --outputs");
  return {last};
}

void choose_outputs(Model& model, const Names& chosen) {
  const Graph& graph = model.graph;
  for (const std::string& name : chosen.empty() ? model.contents.metadata.outputs : chosen) {
    if (graph.find(name) == kNone) {
      throw InputError(
          fmt::format("the model has no value '{}'{}", name, suggestion(name, graph.all_names())));
    }
    if (!is_outside(graph, graph.find(name))) {
      throw InputError(fmt::format(
          "'{}' lies within an 'if' or a 'while'; make it an output of its block", name));
    }
    if (!contains(model.outputs, name)) model.outputs.push_back(name);
  }
  if (model.outputs.empty()) model.outputs = default_outputs(model.deck, graph);

  const std::vector<bool> needed = needed_by(graph, model.outputs);
  const std::vector<InputSpec>& inputs = model.deck.inputs;
  const auto is_needed = [&](const InputSpec& input) { return needed[graph.find(input.name)]; };
  for (const InputSpec& input : inputs) {
    // Lengths come with any input that has them.
    const auto shares_them = [&](const InputSpec& other) {
      return other.ragged == input.ragged && (&other < &input || is_needed(other));
    };
    const bool brings_lengths = !input.ragged.empty() &&
                                needed[graph.find(RaggedDim{input.ragged}.input())] &&
                                std::ranges::none_of(inputs, shares_them);
    if (is_needed(input) || brings_lengths) model.inputs.push_back(input.name);
  }
  for (const Node& node : graph.nodes) {
    if (!is_state(node) || !needed[node.outputs[0]]) continue;
    const std::string& name = model.state.emplace_back(node.attrs.text("name"));
    if (std::ranges::count(model.contents.tensors, name, &io::StoredTensor::name) > 0) continue;
    throw InputError(
        model.file, fmt::format("it lacks '{}', which {} would need", name, listed(model.outputs)));
  }
  // A limit that a pruned layer sets, such as the classes of the loss, no longer binds.
  for (InputSpec& input : model.deck.inputs) {
    std::erase_if(input.limits, [&](const IndexLimit& limit) {
      return graph.find(limit.layer) != kNone && !needed[graph.find(limit.layer)];
    });
  }
}

}  // namespace

Model open_model(const comm::World& world, const std::string& source, const ModelChoices& choices,
                 const OpTable& ops) {
  Model model;
  model.file = train::agree_on_checkpoint(world, source);
  model.contents = io::read_contents(world, model.file);
  model.layout_given = train::gives_layout(choices.layout_decks, choices.overrides);
  world.together([&] {
    model.deck = parse_deck(model.contents.metadata.deck, model.file, choices.overrides, ops,
                            choices.layout_decks);
    model.graph = build_model(model.deck, model.deck.data.batch, false, ops);
    choose_outputs(model, choices.outputs);
  });
  train::require_same_deck(world, model.deck);
  train::require_same(world, "outputs", listed(model.outputs));
  return model;
}

Request request_for(const Model& model, Index batch) {
  Request request{false, batch};
  for (const std::string& name : model.outputs) {
    request.outputs.push_back(name);
    if (model.graph.ragged.contains(model.graph.find(name)))
      request.outputs.push_back(lengths_name(name));
  }
  return request;
}

std::unique_ptr<Session> start_session(const comm::World& world, Model& model, Index batch,
                                       const OpTable& ops, Names& notes) {
  return train::load_stored_model(world, model.file, model.deck, ops, request_for(model, batch),
                                  model.layout_given, notes);
}

const SourceSpec* file_source(const Deck& deck, const std::string& input) {
  for (const auto* split : {&deck.data.test, &deck.data.train}) {
    for (const SourceSpec& source : *split) {
      if (source.input == input && source.kind == SourceSpec::Kind::file) return &source;
    }
  }
  return nullptr;
}

bool has_hdf5_extension(const std::string& path) {
  return path.ends_with(".h5") || path.ends_with(".hdf5");
}

std::string listed(const Names& names) { return join(names, std::identity{}); }

}  // namespace weft::inference
