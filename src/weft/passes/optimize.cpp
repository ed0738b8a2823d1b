#include "weft/passes/optimize.hpp"

#include "weft/passes/epilogues.hpp"
#include "weft/passes/fusion.hpp"
#include "weft/passes/packing.hpp"
#include "weft/passes/precision.hpp"
#include "weft/passes/thin_gradients.hpp"

namespace weft {
namespace {

// A GPU would run the stages of such a product one by one, through memory outside the arena.
#ifdef WEFT_CUDA
constexpr bool kFusedProducts = false;
#else
constexpr bool kFusedProducts = true;
#endif

}  // namespace

void optimize(Program& program, DType precision, const PassSwitches& switches) {
  const bool into_products = kFusedProducts && switches.fuse_bias_activation;
  pack_rows(program);
  if (precision == DType::bf16) use_bf16(program, into_products);
  fuse(program, switches);
  if (into_products && switches.fuse_update) defer_thin_gradients(program);
  if (into_products) fold_epilogues(program);
}

}  // namespace weft
