#include "weft/train/same_input.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/io/dataset.hpp"

namespace weft::train {
namespace {

std::string line_at(const std::string& text, std::size_t at) {
  if (at == text.size() && at > 0 && text.back() == '\n') return "nothing more";
  const std::size_t start = text.substr(0, at).rfind('\n') + 1;
  return text.substr(start, text.find('\n', start) - start);
}

}  // namespace

void require_same(const comm::World& world, const char* what, const std::string& own) {
  const std::string first = world.broadcast(own);
  world.together([&] {
    if (own == first) return;
    const std::size_t at = std::ranges::mismatch(own, first).in1 - own.begin();
    throw InputError(
        fmt::format("ranks 0 and {0} have different {1}\n  rank 0: {2}\n  rank {0}: {3}",
                    world.rank(), what, line_at(first, at), line_at(own, at)));
  });
}

void require_same_deck(const comm::World& world, const Deck& deck) {
  if (world.size() == 1) return;
  require_same(world, "decks", join(written_values(deck), std::identity{}, "\n") + "\n");
}

void require_same_data(const comm::World& world, const io::Dataset* dataset) {
  require_same(world, "data", dataset != nullptr ? dataset->summary() : "there is no test set");
}

}  // namespace weft::train
