#pragma once

#include <cstring>

#include "weft/base/shape.hpp"

// Products of tiles that are already in the cache. They are too small to repay a library call.

namespace weft::kernels::cpu {

// A block of kBlockRows rows by two vectors of sums fills half of the vector registers.
#if defined(__AVX512F__)
constexpr Index kVectorBytes = 64;
constexpr Index kBlockRows = 8;
#elif defined(__AVX__)
constexpr Index kVectorBytes = 32;
constexpr Index kBlockRows = 4;
#else
constexpr Index kVectorBytes = 16;
constexpr Index kBlockRows = 4;
#endif

template <class T>
constexpr Index kLanes = kVectorBytes / static_cast<Index>(sizeof(T));
template <class T>
constexpr Index kBlockColumns = 2 * kLanes<T>;

template <class T>
struct Tile {
  T* data = nullptr;
  Index stride = 0;  // between rows

  T* operator[](Index row) const { return data + row * stride; }
  Tile from(Index row) const { return {(*this)[row], stride}; }
};

struct TileForm {
  bool transpose_a = false;
  bool accumulate = false;
};

// c[rows, columns] (+)= a[rows, depth] b[depth, columns], for whole blocks of rows and columns.
template <TileForm kForm, class T>
void multiply(Tile<T> a, Tile<T> b, Tile<T> c, Index rows, Index columns, Index depth) {
  using Vector [[gnu::vector_size(kVectorBytes), gnu::aligned(sizeof(T)), gnu::may_alias]] = T;
  for (Index row = 0; row < rows; row += kBlockRows) {
    for (Index column = 0; column < columns; column += kBlockColumns<T>) {
      Vector sums[kBlockRows][2] = {};
      for (Index k = 0; k < depth; ++k) {
        const auto* line = reinterpret_cast<const Vector*>(b[k] + column);
#pragma GCC unroll 8
        for (Index i = 0; i < kBlockRows; ++i) {
          const T factor = kForm.transpose_a ? a[k][row + i] : a[row + i][k];
          sums[i][0] += factor * line[0];
          sums[i][1] += factor * line[1];
        }
      }
#pragma GCC unroll 8
      for (Index i = 0; i < kBlockRows; ++i) {
        auto* line = reinterpret_cast<Vector*>(c[row + i] + column);
        line[0] = kForm.accumulate ? line[0] + sums[i][0] : sums[i][0];
        line[1] = kForm.accumulate ? line[1] + sums[i][1] : sums[i][1];
      }
    }
  }
}

}  // namespace weft::kernels::cpu
