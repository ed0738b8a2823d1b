#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "weft/base/data_spec.hpp"
#include "weft/io/file_pattern.hpp"
#include "weft/io/ragged.hpp"

namespace weft::io {

// The samples of one input, from a file or a random generator, as the model is to see them.
class Source {
 public:
  Source(InputSpec input, SourceSpec spec, std::uint64_t seed);

  const InputSpec& input() const { return input_; }
  const SourceSpec& spec() const { return spec_; }
  const std::vector<MatchedFile>& files() const { return files_; }
  const std::vector<std::string>& columns() const { return columns_; }  // of a table
  bool is_random() const { return array_ == nullptr; }
  Index samples() const { return array_->shape()[0]; }  // of a file, before `range`

  // Of a ragged input's file, after any cut.
  Index length_of(Index sample) const {
    return std::min(sequences_->length(sample), input_.sample_shape[0]);
  }
  // Refuses one of these that is too long, unless the source cuts it.
  void check_lengths(Range samples) const;

  // Reads a box whose dim 0 counts the samples of the file, or for a random source the rows of the
  // batch of `step`. The values are converted and checked. A ragged box has no padding.
  void read(const Box& box, Index step, void* out) const;
  // Reads these samples, for the sake of the checks.
  void check(Range samples) const;

 private:
  void read_stored(const Box& box, Index step, void* out) const;
  void check_finite(const Box& box, const void* values) const;
  void check_limits(const Box& box, const void* values) const;
  [[noreturn]] void refuse(const Box& box, Index element, const std::string& value,
                           const std::string& reason) const;

  InputSpec input_;
  SourceSpec spec_;
  std::uint64_t key_;
  std::vector<MatchedFile> files_;
  std::vector<std::string> columns_;
  std::unique_ptr<Array> array_;
  const RaggedArray* sequences_ = nullptr;  // the same, for a ragged input
  Element stored_;
};

}  // namespace weft::io
