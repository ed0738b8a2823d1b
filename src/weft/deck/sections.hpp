#pragma once

#include <array>
#include <string>
#include <vector>

#include "weft/deck/deck.hpp"
#include "weft/deck/record.hpp"

// The readers of a deck's sections. Each takes null for a section that is absent.

namespace weft::deck {

std::vector<InputSpec> read_inputs(const Tree* section, const Scope& scope);
DataSettings read_data(const Tree* section, const Scope& scope,
                       const std::vector<InputSpec>& inputs);
TrainSettings read_train(const Tree* section, const Scope& scope);
ParallelSettings read_parallel(const Tree* section, const Scope& scope);

struct PathValue {
  Tree* value;
  std::string absolute;
};

// The values that name the files which `deck` reads. `root` is the tree that it came from.
std::vector<PathValue> input_paths(Tree& root, const Deck& deck);

// The value of that name, which must be one number outside all regions. `what` is as "the loss".
ValueId scalar_named(const Graph& graph, const std::string& name, const std::string& where,
                     const char* what);

// Checks the names in `train` against the model.
void check_train(const Tree& section, const Deck& deck, const Graph& graph);
// `deck` has all its other sections. The directory stays empty unless the section gives one.
OutputSettings read_output(const Tree* section, const Scope& scope, const Deck& deck,
                           const Graph& graph);

struct PassSwitch {
  const char* key;
  bool PassSwitches::* member;
};

inline constexpr std::array<PassSwitch, 4> kPassSwitches{
    {{"fuse_update", &PassSwitches::fuse_update},
     {"fuse_bias_activation", &PassSwitches::fuse_bias_activation},
     {"fuse_batch_norm_activation", &PassSwitches::fuse_batch_norm_activation},
     {"in_place", &PassSwitches::in_place}}};

// A layout, or {mesh, layout}.
Pin read_pin(const Tree& tree, const Scope& scope, const std::string& what);

}  // namespace weft::deck
