#include "weft/ops/table.hpp"

#include "weft/ops/define.hpp"

namespace weft::ops {

OpTable builtin_table() {
  OpTable table;
  add_sources(table);
  add_elementwise(table);
  add_reductions(table);
  add_movement(table);
  add_reshape(table);
  add_matmul(table);
  add_embedding(table);
  add_convolution(table);
  add_pooling(table);
  add_norm(table);
  add_attention(table);
  add_recurrent(table);
  add_ctc(table);
  add_crf(table);
  add_sparse(table);
  add_compression(table);
  return table;
}

}  // namespace weft::ops
