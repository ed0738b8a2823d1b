#pragma once

#include "weft/api/model.hpp"
#include "weft/deck/deck.hpp"
#include "weft/library/exchange.hpp"
#include "weft/runtime/session.hpp"

namespace weft::library {

// A batch as the application holds it, copied and checked. All collective, with agreed errors.
class GivenBatch {
 public:
  // The ranks must have agreed on `rows`.
  GivenBatch(const Deck& deck, const api::Batch& batch, Index rows, const comm::World& world,
             Exchange& exchange);

  // The shortest buckets that hold its sequences, as in Request.
  Shape padded() const;

  // Fills the program's inputs but for its scalars. `needed` tells of their boxes on all ranks.
  void feed(Executable& program, const Spreads& needed);

 private:
  const InputSpec& spec_of(const std::string& name) const;
  std::string describe(const std::string& name) const;
  void take(const std::string& name, const api::Input& array);
  void share_lengths(const RaggedDim& dim);
  void check_cover(const InputSpec& input) const;
  void check_values(const InputSpec& input, Block& block) const;

  const Deck& deck_;
  Index rows_;
  const comm::World& world_;
  Exchange& exchange_;
  std::vector<InputSpec> specs_;                   // the deck's, and those of the lengths
  std::map<std::string, std::vector<Block>> own_;  // at most one for each input
  Spreads spreads_;
  std::map<std::string, Shape> lengths_;  // of the whole batch, by ragged dim
};

}  // namespace weft::library
