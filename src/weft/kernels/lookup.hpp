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
};

}  // namespace weft::kernels
