#pragma once

#include <memory>

#include "weft/io/dataset.hpp"

namespace weft {
struct Deck;
}

// A deck's data, and how long a run on it is. Nothing here communicates; errors are InputErrors.
namespace weft::train {

// Refuses a deck that cannot be trained.
std::unique_ptr<io::Dataset> open_training_set(const Deck& deck);
// Null if the deck has none.
std::unique_ptr<io::Dataset> open_test_set(const Deck& deck);

// The rows of an epoch's first batch and of its last.
Index first_batch_rows(const Deck& deck, const io::Dataset& dataset);
Index last_batch_rows(const Deck& deck, const io::Dataset& dataset);

// The steps from `position` to the end of its epoch, which endless data never reaches.
Index steps_left_in_epoch(const Deck& deck, const io::Dataset& dataset, io::Position position);
// The step at which a run ends that is at `position` after `step` steps.
Index final_step(const Deck& deck, const io::Dataset& dataset, Index step, io::Position position);

}  // namespace weft::train
