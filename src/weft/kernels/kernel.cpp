#include "weft/kernels/kernel.hpp"

#include <string_view>

#include "weft/kernels/backend.hpp"
#include "weft/kernels/makers.hpp"

namespace weft::kernels {
namespace {

struct Maker {
  std::string_view kernel;
  std::unique_ptr<Kernel> (*make)(const Call&);
};

constexpr Maker kMakers[] = {
    {"map", make_map},
    {"copy", make_copy},
    {"iota", make_iota},
    {"rope", make_rope},
    {"random", make_random},
    {"dropout", make_dropout},
    {"embedding", make_embedding},
    {"embedding_grad", make_embedding_grad},
    {"norm", make_norm},
    {"norm_grad", make_norm_grad},
    {"shard_sum", make_shard_sum},
};

}  // namespace

std::unique_ptr<Kernel> make_kernel(const Call& call) {
  for (const Maker& maker : kMakers) {
    if (maker.kernel == call.kernel) return maker.make(call);
  }
  return make_backend_kernel(call);
}

}  // namespace weft::kernels
