#pragma once

#include <memory>
#include <string>

#include "weft/io/array.hpp"

namespace weft::io {

// Sequences of different lengths, as an array [samples, longest, ...] whose padding is never read.
// Sequence i is the rows from offsets[i] up to offsets[i + 1] of the values.
class RaggedArray final : public Array {
 public:
  // Holds the offsets in memory, and refuses those that do not tile the values.
  RaggedArray(std::unique_ptr<Array> values, const Array& offsets, Index longest,
              const std::string& file);

  // It may exceed `longest`.
  Index length(Index sample) const { return offsets_[sample + 1] - offsets_[sample]; }

  // The box lies within one sequence.
  void read(const Box& box, void* out) const override;

 private:
  std::unique_ptr<Array> values_;
  Shape offsets_;
};

}  // namespace weft::io
