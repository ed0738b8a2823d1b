#include <cstdint>
#include <vector>

#include "weft/kernels/device.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/parallel.hpp"
#include "weft/kernels/tile_copy.hpp"

namespace weft::kernels {
namespace {

constexpr Index kTileElements = 1 << 14;

// The output is the leading array of the tiling. `Word` has the size of an element.
template <class Word>
struct CopyTasks {
  static constexpr char kLabel[] = "weft.copy";

  Tiling tiling;
  const Word* input;
  Word* output;

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    const Tile tile = tiling[task];
    copy_tile(tile, input + tile.other, output + tile.lead);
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
