#pragma once

#include <unistd.h>

#include <numeric>

#include "weft/kernels/cpu/blocked_product.hpp"
#include "weft/kernels/cpu/epilogue.hpp"
#include "weft/kernels/cpu/matrix_unit.hpp"
#include "weft/kernels/cpu/strip_machine.hpp"
#include "weft/kernels/cpu/workers.hpp"
#include "weft/kernels/problems.hpp"

namespace weft::kernels::cpu {

// The most columns that a row epilogue takes at a time.
constexpr Index kLongestRun = 8192;

inline Index second_level_cache() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) return bytes;
#endif
  return Index{512} << 10U;
}

// The size of the fewest equal pieces of at most `most`, in multiples of `unit`.
inline Index even_size(Index whole, Index most, Index unit) {
  most = std::max(unit, most / unit * unit);
  return round_up(ceil_div(whole, ceil_div(whole, most)), unit);
}

// How a product is cut up. A *part* is what one worker does of one matrix.
template <class Math>
struct Blocking {
  using T = typename Math::Word;
  static constexpr Index kSize = sizeof(T);
  static constexpr bool kSquares = std::is_same_v<Math, SquareBf16>;
  // The rows of a transposed left operand that are copied at a time.
  static constexpr Index kCopiedRows = kSquares ? 2 * kBand : kBand;
  static constexpr Index kPanelWidth = kSquares ? kSquare : kTileColumns<T>;

  Blocking(const Product& p, bool by_rows, ProductBlocks limits) {
    // With few rows, the time goes into reading the right operand. Small blocks leave room for the
    // next one to arrive, and it arrives fastest in long runs.
    const bool few_rows = p.m <= 2 * kBand;
    // Swapped sums are transposed one by one, which only a long depth repays.
    swapped = !kSquares && p.transpose_b && p.m <= kBand && p.k >= 8 * p.m;
    if (limits.depth == 0 && swapped) limits.depth = 2048;
    const Index usual_depth = p.transpose_a ? 256 : 512;
    const Index cache = second_level_cache();
    if (limits.depth == 0) limits.depth = few_rows && !p.transpose_b ? 128 : usual_depth;
    if (limits.panel_bytes == 0) limits.panel_bytes = few_rows ? cache / 4 : cache * 2 / 5;
    if (limits.partial_bytes == 0) limits.partial_bytes = Index{2} << 20U;
    if (limits.workers == 0) limits.workers = worker_count();
    divide(p, limits.workers);

    words = even_size(ceil_div(p.k, Math::kDepth), limits.depth, kLanes<T>);
    depth = words * Math::kDepth;
    const Index fitting =
        swapped ? limits.partial_bytes / (kBand * kSize) : limits.panel_bytes / (words * kSize);
    // A row epilogue gains more from long runs of its tensors than from panels that stay cached.
    const Index run = std::min(kSquares && !few_rows ? fitting : 2 * fitting, kLongestRun);
    columns = by_rows ? even_size(part_columns, run, kStripElements<T>)
                      : even_size(part_columns, fitting, std::lcm(kPanelWidth, kTileColumns<T>));
    rows = part_rows;
    if (p.epilogue && (depth < p.k || swapped)) {
      rows = even_size(part_rows, limits.partial_bytes / (columns * kSize), kBand);
      partial_rows = rows;
    } else if (p.epilogue && kSquares) {
      partial_rows = kSquare;
    }
  }

  // A part costs its sums, and the copies of its rows and columns.
  void divide(const Product& p, Index workers) {
    constexpr Index kCopyCost = 32;
    const Index parts = ceil_div(workers, p.batch);
    Index least = 0;
    for (Index down = 1; down <= parts; ++down) {
      const Index height = round_up(ceil_div(p.m, down), kBand);
      const Index width = round_up(ceil_div(p.n, parts / down), kLanes<T>);
      const Index cost = (std::min(height, p.m) + kCopyCost) * (width + kCopyCost);
      if (down > 1 && cost >= least) continue;
      least = cost;
      part_rows = height;
      part_columns = width;
    }
    parts_down = ceil_div(p.m, part_rows);
    parts_across = ceil_div(p.n, part_columns);
  }

  // The extra vector keeps copies with a depth of a power of two out of each other's cache sets.
  Index stride(Index width) const { return words * width + kLanes<T>; }
  Index panel_words() const {
    if (swapped) return kBand / (2 * kLanes<T>)*stride(2 * kLanes<T>);
    return ceil_div(columns, kPanelWidth) * stride(kPanelWidth);
  }
  // The extra vector serves as above.
  Index strip_stride() const { return columns + kLanes<T>; }
  Index band_words() const { return kCopiedRows * stride(1); }
  Index partial_words() const { return partial_rows * strip_stride(); }

  Index part_rows = 0, part_columns = 0, parts_down = 0, parts_across = 0;
  Index rows = 0, columns = 0, depth = 0, words = 0;  // of a block
  Index partial_rows = 0;                             // of the sums that wait for an epilogue
  bool swapped = false;                               // as in few_rows.hpp
};

}  // namespace weft::kernels::cpu
