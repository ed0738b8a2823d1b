#pragma once

#include <memory>
#include <span>

#include "weft/ir/call.hpp"

namespace weft::kernels {

// A map that another kernel runs on pieces of its matrices, in the calling thread.
class RowMap {
 public:
  // A tensor's first element in the piece. A single number has no stride.
  struct Rows {
    void* data = nullptr;
    Index stride = 0;     // in elements
    bool cached = false;  // so it needs no prefetching
  };

  virtual ~RowMap() = default;
  // `tensors` are the inputs and then the outputs. Several threads may call this at once.
  virtual void run(std::span<const Rows> tensors, Index rows, Index columns) const = 0;
};

// Null unless the map has one dim and no reduction, and all its work is for strips.
std::unique_ptr<RowMap> make_row_map(const Call& call);

}  // namespace weft::kernels
