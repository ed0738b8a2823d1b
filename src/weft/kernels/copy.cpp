#include <cstdint>
#include <cstring>
#include <vector>

#include "weft/kernels/device.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/parallel.hpp"

namespace weft::kernels {
namespace {

constexpr Index kTileElements = kOnHost ? 1 << 14 : 4;

// The output is the leading array of the tiling. `Word` has the size of an element.
template <class Word>
struct CopyTasks {
  static constexpr char kLabel[] = "weft.copy";
  static constexpr int kEdge = 16;

  Tiling tiling;
  const Word* input;
  Word* output;

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    const Tile tile = tiling[task];
    const Word* from = input + tile.other;
    Word* to = output + tile.lead;
    if (tile.columns < 8) {
      by_columns(tile, from, to, 0, 0);
    } else if (tile.other_row == 1 && tile.other_column > 1) {
      transpose(tile, from, to);
    } else {
      by_rows(tile, from, to, 0);
    }
  }

  WEFT_INLINE static void by_rows(const Tile& tile, const Word* from, Word* to, Index first_row) {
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
  WEFT_INLINE static void by_columns(const Tile& tile, const Word* from, Word* to, Index first_row,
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
  WEFT_INLINE static void transpose(Tile tile, const Word* from, Word* to) {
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
    by_rows(tile, from, to, rows);
    tile.rows = rows;
    by_columns(tile, from, to, 0, columns);
  }
};

template <class Word>
class CopyKernel final : public Kernel {
 public:
  explicit CopyKernel(const Call& call)
      : cleared_bytes_(call.attrs.flag("clear") ? call.outputs[0].bytes() : 0) {
    for (const StridedCopy& copy : call.copies) {
      require(size_of(call.inputs.at(copy.input).dtype) == sizeof(Word),
              "a copy keeps the size of its elements");
      if (volume(copy.shape) == 0) continue;
      blocks_.push_back({copy.input, Tiling(copy.shape, {copy.to, copy.to_strides},
                                            {copy.from, copy.from_strides}, kTileElements)});
    }
  }

  void run(const Launch& launch) override {
    auto* output = static_cast<Word*>(launch.outputs[0]);
    if (cleared_bytes_ > 0) fill_bytes(output, 0, static_cast<std::size_t>(cleared_bytes_));
    for (const Block& block : blocks_) {
      const auto* input = static_cast<const Word*>(launch.inputs[block.input]);
      for_each_task(block.tiling.count(), CopyTasks<Word>{block.tiling, input, output});
    }
  }

 private:
  struct Block {
    int input;
    Tiling tiling;
  };

  Index cleared_bytes_;
  std::vector<Block> blocks_;
};

}  // namespace

std::unique_ptr<Kernel> make_copy(const Call& call) {
  const std::size_t bytes = size_of(call.outputs.at(0).dtype);
  if (bytes == 2) return std::make_unique<CopyKernel<std::uint16_t>>(call);
  if (bytes == 4) return std::make_unique<CopyKernel<std::uint32_t>>(call);
  return std::make_unique<CopyKernel<std::uint64_t>>(call);
}

}  // namespace weft::kernels
