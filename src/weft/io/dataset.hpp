#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/data_spec.hpp"

namespace weft::io {

// A place in the sequence of samples. It does not depend on the batch size or the layout.
struct Position {
  Index epoch = 0;   // counted from 0; always 0 for endless data
  Index sample = 0;  // how many of this epoch came before

  bool operator==(const Position&) const = default;
};

struct Batch {
  Position start;
  Index rows = 0;
  Index step = 0;  // keys the random sources
  Shape padded;    // the bucket of each ragged dim; empty if all are the longest

  bool operator==(const Batch&) const = default;
};

// A box of one input. Its dim 0 counts the rows of the batch.
struct InputBox {
  std::string input;
  Box box;

  bool operator==(const InputBox&) const = default;
};

struct Order {
  std::uint64_t seed = 0;
  bool shuffle = false;
  // With several buckets, shuffling puts samples of like length together, in runs of `batch`.
  std::vector<RaggedDim> ragged;
  Index batch = 1;
};

// The samples of one split. Nothing here communicates, and all errors are InputErrors: wrap calls
// in World::together where ranks have to agree.
class Dataset {
 public:
  // Opens the sources and checks their headers against the inputs. `split` is for messages. An
  // input may lack a source, as long as it is never read. An empty split is refused.
  Dataset(const std::vector<InputSpec>& inputs, const std::vector<SourceSpec>& sources,
          const std::string& split, Order order);
  Dataset(const Dataset&) = delete;
  Dataset& operator=(const Dataset&) = delete;
  ~Dataset();

  // The samples in an epoch, or nothing if all sources are random and so endless.
  std::optional<Index> samples() const;
  // How many files and samples it found, for ranks to compare.
  std::string summary() const;
  // Refuses a table whose columns do not line up with those that its input has in the train set.
  void compare_columns(const Dataset& other) const;
  // The batch at `start`: `rows` rows, or what is left of the epoch. A start at or past the end
  // of an epoch, as after a change of data, moves to the next.
  Batch batch_at(Position start, Index rows, Index step) const;
  // Where the next batch starts. After the last batch of epoch e that is {e + 1, 0}.
  Position after(const Batch& batch) const;

  std::size_t bytes(const InputBox& part) const;
  // Fills `out` with the box, dense, row-major and in the input's dtype, with zeros for padding.
  // The input may also be the lengths of a ragged dim. One thread at a time.
  void read(const Batch& batch, const InputBox& part, void* out) const;
  // Reads every sample of every file, so that a bad value is found before a run meets it.
  void check_values() const;

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weft::io
