#pragma once

#include <string>
#include <vector>

#include "weft/deck/deck.hpp"
#include "weft/deck/tree.hpp"
#include "weft/nn/layer.hpp"

namespace weft {

// The model is kept as written, and read again for each graph, since shapes may use the batch.
struct ModelSpec {
  deck::Tree root;  // the whole deck
};

namespace deck {

struct Model {
  Graph graph;
  std::vector<std::string> identity;
  std::vector<nn::IndexUse> index_uses;
};

Model assemble(const Deck& deck, const Extents& extents, bool training, const OpTable& ops);

}  // namespace deck
}  // namespace weft
