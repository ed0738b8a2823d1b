#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "weft/base/shape.hpp"

namespace weft::io {

// The most that is staged in host memory, or handed to HDF5, at once.
constexpr Index kPieceBytes = Index{4} << 20;

// Consecutive elements of a dense shard that are also a box of the global tensor.
struct Piece {
  Box box;
  Index first = 0;  // in the shard
};

// Cuts `elements` of the row-major shard `box` into pieces of at most `limit` elements.
std::vector<Piece> cut_into_pieces(const Box& box, Range elements, Index limit);
std::vector<Piece> cut_into_pieces(const Box& box, Index limit);

// `part` in the coordinates of the box that holds it.
Box relative_to(Box part, const Box& box);

// How many consecutive elements of a box are also consecutive in the row-major tensor.
Index run_length(const Box& box, const Shape& shape);
// Calls `visit(index in the tensor, index in the box, count)` for each such run.
void for_each_run(const Box& box, const Shape& shape,
                  const std::function<void(Index, Index, Index)>& visit);

// The sum, modulo 2^64, of a hash of each element's bits and its index in the tensor. The sums of
// any boxes that tile a tensor therefore add up to the same number. Part of the file format.
std::uint64_t checksum(const Box& box, const Shape& shape, int element_bytes, const void* data);

}  // namespace weft::io
