#include "weft/train/data.hpp"

#include <limits>

#include "weft/base/error.hpp"
#include "weft/deck/deck.hpp"

namespace weft::train {
namespace {

constexpr Index kNever = std::numeric_limits<Index>::max() / 2;

}  // namespace

std::unique_ptr<io::Dataset> open_training_set(const Deck& deck) {
  if (!deck.train.present) {
    throw InputError("the deck has no 'train' section, so it can be planned but not run");
  }
  if (deck.data.train.empty() && !deck.inputs.empty()) {
    throw InputError(deck.data.where,
                     "the deck has no 'data.train', so there is nothing to run on");
  }
  return std::make_unique<io::Dataset>(
      deck.inputs, deck.data.train, "train",
      io::Order{deck.train.seed, deck.data.shuffle, deck.data.ragged, deck.data.batch});
}

std::unique_ptr<io::Dataset> open_test_set(const Deck& deck) {
  if (deck.data.test.empty()) return nullptr;
  return std::make_unique<io::Dataset>(deck.inputs, deck.data.test, "test",
                                       io::Order{deck.train.seed, false, deck.data.ragged});
}

Index first_batch_rows(const Deck& deck, const io::Dataset& dataset) {
  return std::min(deck.data.batch, dataset.samples().value_or(deck.data.batch));
}

Index last_batch_rows(const Deck& deck, const io::Dataset& dataset) {
  return (dataset.samples().value_or(deck.data.batch) - 1) % deck.data.batch + 1;
}

Index steps_left_in_epoch(const Deck& deck, const io::Dataset& dataset, io::Position position) {
  if (!dataset.samples()) return kNever;
  return ceil_div(std::max<Index>(0, *dataset.samples() - position.sample), deck.data.batch);
}

Index final_step(const Deck& deck, const io::Dataset& dataset, Index step, io::Position position) {
  const Index by_steps = deck.train.steps > 0 ? deck.train.steps : kNever;
  if (deck.train.epochs == 0 || !dataset.samples()) return by_steps;
  if (position.epoch >= deck.train.epochs) return std::min(by_steps, step);
  const Index per_epoch = steps_left_in_epoch(deck, dataset, {});
  const Index later_epochs = std::min(deck.train.epochs - position.epoch - 1, kNever / per_epoch);
  return std::min(by_steps,
                  step + steps_left_in_epoch(deck, dataset, position) + later_epochs * per_epoch);
}

}  // namespace weft::train
