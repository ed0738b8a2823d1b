#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft {

// Part of an integer input indexes a table or a list of classes, and must lie in [0, limit).
struct IndexLimit {
  Box part;  // of one sample
  Index limit = 0;
  std::optional<Index> ignored;  // a value that is allowed outside the range
  std::string layer;
  std::optional<Index> reserved;  // a value within the range that is not allowed
};

// An input of the model. Its dim 0 is the batch.
struct InputSpec {
  std::string name;
  Shape sample_shape;  // without dim 0
  DType dtype = DType::f32;
  std::vector<IndexLimit> limits;
  std::string where;  // its position in the deck
  // Unless empty, dim 1 is a sequence of up to sample_shape[0] entries, and this names its lengths.
  std::string ragged;
};

// The lengths of a ragged dim or value go by its name with a suffix.
constexpr std::string_view kLengthsSuffix = ":lengths";
inline std::string lengths_name(std::string name) { return name.append(kLengthsSuffix); }
inline bool is_lengths_name(std::string_view name) { return name.ends_with(kLengthsSuffix); }

// A dim of one or more inputs, in which each sample has a length of its own.
struct RaggedDim {
  std::string name;
  Shape buckets;  // the extents that a batch is padded to; they rise, and end with the inputs' own

  // The input of a program that holds the lengths, as i32[batch].
  std::string input() const { return lengths_name(name); }
};

// What to read from a CSV or TSV file. Whatever is left empty is found from the file.
struct TableSpec {
  std::vector<std::string> columns;  // names or patterns
  std::vector<std::string> except;
  std::vector<std::string> classes;  // the words that stand for 0, 1, 2, ...
  std::optional<bool> header;
  char delimiter = 0;
  char decimal = 0;

  bool operator==(const TableSpec&) const = default;
};

// Where the samples of one input come from.
struct SourceSpec {
  enum class Kind : std::uint8_t { file, random_normal, random_integer, random_uniform };

  std::string input;
  Kind kind = Kind::file;
  Index random_limit = 0;
  std::string file;     // absolute; it may be a pattern
  std::string dataset;  // in an HDF5 file
  Index window = 0;     // above 0, the file is a stream of tokens
  Index stride = 0;     // 0 means the window
  Index offset = 0;
  int element_bytes = 1;
  double scale = 1;
  double shift = 0;
  double range_begin = 0;
  double range_end = 1;
  std::string where;
  // Of a ragged input.
  std::string offsets;    // the dataset; empty for the one beside the values
  bool truncate = false;  // cuts a sample that is too long
  TableSpec table;
};

}  // namespace weft
