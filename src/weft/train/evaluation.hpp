#pragma once

#include <optional>
#include <string>
#include <vector>

#include "weft/train/console.hpp"
#include "weft/train/runner.hpp"

namespace weft::train {

// The loss and the metrics over a whole test set. Endless data counts as one batch. All collective.
class Evaluation {
 public:
  Evaluation(const Deck& deck, const OpTable& ops, Session& session, const io::Dataset& dataset,
             Lockstep& lockstep);

  // Nothing if the ranks agree to stop before it is complete.
  std::optional<Record> run(Index step);

 private:
  const Deck& deck_;
  const io::Dataset& dataset_;
  const Lockstep& lockstep_;
  Runner runner_;
};

// `weft eval`: the test metrics of a checkpoint or a run directory. Needs a kernels::Device.
Record evaluate_checkpoint(const std::string& source, const std::vector<std::string>& later_decks,
                           const std::vector<std::string>& overrides, const OpTable& ops,
                           const comm::World& world, Console& console);

}  // namespace weft::train
