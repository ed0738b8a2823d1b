#pragma once

#include <cstdint>

#include "weft/base/error.hpp"
#include "weft/ir/call.hpp"
#include "weft/kernels/inline.hpp"

namespace weft::kernels {

constexpr Index kNoRow = -1;

// Finds the rows of a table's shard that ids name.
struct Lookup {
  Index count, first_row, rows, features;
  bool wide;
  const void* ids = nullptr;

  Lookup(const TensorSpec& id_spec, const TensorSpec& table)
      : count(volume(id_spec.shape)),
        first_row(table.offset.at(0)),
        rows(table.shape.at(0)),
        features(table.shape.at(1)),
        wide(id_spec.dtype == DType::i64) {
    require(!is_float(id_spec.dtype), "the ids of an embedding are integers");
  }

  WEFT_INLINE Index row(Index position) const {
    const Index id = wide ? static_cast<const std::int64_t*>(ids)[position]
                          : static_cast<const std::int32_t*>(ids)[position];
    return id >= first_row && id < first_row + rows ? id - first_row : kNoRow;
  }

  // A large table's rows come from memory, so a CPU asks for those of a later position.
  template <class T>
  WEFT_INLINE void prefetch([[maybe_unused]] const T* table,
                            [[maybe_unused]] Index position) const {
#ifndef __CUDA_ARCH__
    constexpr Index kAhead = 8;
    constexpr Index kLine = 64 / sizeof(T);
    const Index later = position + kAhead < count ? row(position + kAhead) : kNoRow;
    for (Index f = 0; later != kNoRow && f < features && f < 8 * kLine; f += kLine)
      __builtin_prefetch(table + later * features + f);
#endif
  }
};

}  // namespace weft::kernels
