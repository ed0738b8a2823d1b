#pragma once

#include <iosfwd>
#include <memory>
#include <string>
#include <vector>

#include "weft/compile/request.hpp"
#include "weft/deck/deck.hpp"
#include "weft/io/checkpoint.hpp"

namespace weft {
class Session;
}

namespace weft::inference {

using Names = std::vector<std::string>;

// An exported model or a checkpoint, and the part of its graph that some outputs need.
struct Model {
  std::string file;
  io::Contents contents;
  Deck deck;
  Graph graph;  // for evaluation, at the deck's batch size
  Names outputs;
  Names inputs;  // those that the outputs need, in the deck's order
  Names state;   // likewise
  bool layout_given = false;
};

struct ModelChoices {
  Names outputs;  // by default an exported model's, or else the predictions that feed the loss
  Names layout_decks;
  Names overrides;
};

// Collective, with agreed errors.
Model open_model(const comm::World& world, const std::string& source, const ModelChoices& choices,
                 const OpTable& ops);

// The outputs, each ragged one followed by its lengths.
Request request_for(const Model& model, Index batch);

// train::load_stored_model for the outputs. The model must outlive the session.
std::unique_ptr<Session> start_session(const comm::World& world, Model& model, Index batch,
                                       const OpTable& ops, Names& notes);

// The file that the deck reads an input from, for testing or else for training. Null if none.
const SourceSpec* file_source(const Deck& deck, const std::string& input);

bool has_hdf5_extension(const std::string& path);

std::string listed(const Names& names);  // "a, b"

}  // namespace weft::inference
