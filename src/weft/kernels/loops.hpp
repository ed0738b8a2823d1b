#pragma once

#include <cstdint>
#include <vector>

#include "weft/base/shape.hpp"
#include "weft/ir/call.hpp"
#include "weft/kernels/inline.hpp"

namespace weft::kernels {

// One loop of a nest that walks several tensors at once.
struct Loop {
  Index extent = 1;
  Shape strides;  // of each tensor, in elements
};

// The fewest loops that walk `shape`, outermost first, in the order of falling strides in
// `leader`. `strides` has those of each tensor. Loops of extent 1 in front make up at least two.
std::vector<Loop> nest_loops(const Shape& shape, const Shape& leader,
                             const std::vector<Shape>& strides);

// A tensor's strides along the dims of `shape`, to which it broadcasts.
Shape broadcast_strides(const TensorSpec& tensor, const Shape& shape);

template <class T>
WEFT_INLINE T smaller(T a, T b) {
  return a < b ? a : b;
}

// Rows of elements that are adjacent in the leading one of two arrays.
struct Tile {
  Index rows, columns;
  Index lead, lead_row;  // the first element in the leading array, and the stride of a row
  Index other, other_row, other_column;
};

// Cuts a block that lies in two strided arrays into tiles. If the arrays are adjacent along
// different dims, a tile spans both of these.
class Tiling {
 public:
  struct Array {
    Index first = 0;
    Shape strides;
  };

  // A tile has at most `elements`.
  Tiling(const Shape& shape, const Array& lead, const Array& other, Index elements);

  // The leading array is the global tensor in row-major order, and the other one the shard.
  static Tiling of_shard(const TensorSpec& shard, Index elements);

  Index count() const { return count_; }

  WEFT_INLINE Tile operator[](Index index) const {
    const Level& rows = levels_[depth_ - 2];
    const Level& columns = levels_[depth_ - 1];
    Tile tile{0, 0, lead_, rows.lead, other_, rows.other, columns.other};
    for (int d = depth_ - 1; d >= 0; --d) {
      const Level& level = levels_[d];
      const Index start = index % level.count * level.step;
      index /= level.count;
      tile.lead += start * level.lead;
      tile.other += start * level.other;
      if (d == depth_ - 1) tile.columns = smaller(level.step, level.extent - start);
      if (d == depth_ - 2) tile.rows = smaller(level.step, level.extent - start);
    }
    return tile;
  }

 private:
  struct Level {
    Index extent, step, count, lead, other;
  };

  Level levels_[kMaxDims + 1] = {};
  int depth_ = 0;
  Index count_ = 1;
  Index lead_;
  Index other_;
};

}  // namespace weft::kernels
