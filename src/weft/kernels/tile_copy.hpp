#pragma once

#include <cstring>

#include "weft/kernels/loops.hpp"

namespace weft::kernels {
namespace detail {

template <class Word>
WEFT_INLINE void copy_by_rows(const Tile& tile, const Word* from, Word* to, Index first_row) {
  for (Index r = first_row; r < tile.rows; ++r) {
    const Word* in = from + r * tile.other_row;
    Word* out = to + r * tile.lead_row;
    if (tile.other_column == 1) {
      memcpy(out, in, static_cast<std::size_t>(tile.columns) * sizeof(Word));
    } else if (tile.other_column == 0) {
      const Word word = *in;
      for (Index c = 0; c < tile.columns; ++c) out[c] = word;
    } else {
      for (Index c = 0; c < tile.columns; ++c) out[c] = in[c * tile.other_column];
    }
  }
}

// A few rows at a time, so that their cache lines stay for all the columns.
template <class Word>
WEFT_INLINE void copy_by_columns(const Tile& tile, const Word* from, Word* to, Index first_row,
                                 Index first_column) {
  constexpr Index kRows = 64;
  for (Index begin = first_row; begin < tile.rows; begin += kRows) {
    const Index end = smaller(begin + kRows, tile.rows);
    for (Index c = first_column; c < tile.columns; ++c) {
      const Word* in = from + c * tile.other_column;
      for (Index r = begin; r < end; ++r) to[r * tile.lead_row + c] = in[r * tile.other_row];
    }
  }
}

// Squares go through a buffer, so that each cache line is visited once whatever the strides.
template <class Word>
WEFT_INLINE void transpose(Tile tile, const Word* from, Word* to) {
  constexpr Index kEdge = 16;
  const Index rows = tile.rows / kEdge * kEdge;
  const Index columns = tile.columns / kEdge * kEdge;
  for (Index r = 0; r < rows; r += kEdge) {
    for (Index c = 0; c < columns; c += kEdge) {
      Word square[kEdge * kEdge];
      Word turned[kEdge * kEdge];
      for (Index j = 0; j < kEdge; ++j) {
        memcpy(square + j * kEdge, from + (c + j) * tile.other_column + r, kEdge * sizeof(Word));
      }
      for (Index j = 0; j < kEdge; ++j) {
        for (Index i = 0; i < kEdge; ++i) turned[i * kEdge + j] = square[j * kEdge + i];
      }
      for (Index i = 0; i < kEdge; ++i) {
        memcpy(to + (r + i) * tile.lead_row + c, turned + i * kEdge, kEdge * sizeof(Word));
      }
    }
  }
  copy_by_rows(tile, from, to, rows);
  tile.rows = rows;
  copy_by_columns(tile, from, to, 0, columns);
}

}  // namespace detail

// Copies a tile from its start in the other array to its start in the leading one.
template <class Word>
WEFT_INLINE void copy_tile(const Tile& tile, const Word* from, Word* to) {
  if (tile.columns < 8) {
    detail::copy_by_columns(tile, from, to, 0, 0);
  } else if (tile.other_row == 1 && tile.other_column > 1) {
    detail::transpose(tile, from, to);
  } else {
    detail::copy_by_rows(tile, from, to, 0);
  }
}

}  // namespace weft::kernels
