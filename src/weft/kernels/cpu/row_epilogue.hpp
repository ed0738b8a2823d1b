#pragma once

#include <memory>
#include <vector>

#include "weft/kernels/cpu/row_map.hpp"
#include "weft/kernels/kernel.hpp"
#include "weft/kernels/problems.hpp"

namespace weft::kernels::cpu {

// The map of a "matmul", run on each strip of tiles as soon as that is complete. Its steps work in
// vector registers, whereas each step of an Epilogue stores a tile, so it suits long maps.
class RowEpilogue {
 public:
  // Null for a short map, for short rows, and for a map with a sum.
  static std::unique_ptr<RowEpilogue> make(const Call& call, const Product& product);

  RowEpilogue(const Call& call, const Product& product, std::unique_ptr<RowMap> map);

  void apply(const Launch& launch, Range rows, Range columns, RowMap::Rows product) const;

 private:
  // A tensor of the call, seen as a matrix.
  struct Port {
    int tensor = 0;
    bool output = false;
    Index element_bytes = 0;
    Index row_stride = 0;
    Index column_stride = 0;
  };

  std::unique_ptr<RowMap> map_;
  std::vector<Port> ports_;
};

}  // namespace weft::kernels::cpu
