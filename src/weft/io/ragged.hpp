#pragma once

#include <memory>
#include <string>

#include "weft/io/array.hpp"

namespace weft::io {

// Sequences of different lengths, as an array [samples, longest, ...] whose padding is never read.
// Sequence i is the rows from offsets[i] up to offsets[i + 1] of the values.
class RaggedArray final : public Array {
 public:
  RaggedArray(std::unique_ptr<Array> values, Shape offsets, Index longest);

  // It may exceed `longest`.
  Index length(Index sample) const { return offsets_[sample + 1] - offsets_[sample]; }

  // The box lies within one sequence.
  void read(const Box& box, void* out) const override;

 private:
  std::unique_ptr<Array> values_;
  Shape offsets_;
};

// Reads the offsets of one file, and refuses those that do not tile its values. They go on from
// the last of `all`.
void append_offsets(const Array& offsets, const Array& values, const std::string& file, Shape& all);

}  // namespace weft::io
