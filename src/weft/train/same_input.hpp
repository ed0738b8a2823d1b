#pragma once

#include <string>

namespace weft {
struct Deck;
namespace comm {
class World;
}
namespace io {
class Dataset;
}
}  // namespace weft

// Each rank reads its files itself. On disks of their own, or while files are still being written,
// ranks may find different ones, and would then hang or train on a mixture. These are collective,
// and throw an agreed InputError.
namespace weft::train {

// Names the first line that differs. `what` is as "decks".
void require_same(const comm::World& world, const char* what, const std::string& own);
// Compares every value but the paths.
void require_same_deck(const comm::World& world, const Deck& deck);
// Compares the numbers of files and samples, and how they are prepared. Null is a split that the
// deck lacks.
void require_same_data(const comm::World& world, const io::Dataset* dataset);

}  // namespace weft::train
