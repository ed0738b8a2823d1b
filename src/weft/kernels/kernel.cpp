#include "weft/kernels/kernel.hpp"

#include <string_view>

#include "weft/kernels/backend.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/side_thread.hpp"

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
    {"select_rows", make_select_rows},
    {"take_rows", make_take_rows},
    {"counted_ids", make_counted_ids},
    {"first_places", make_first_places},
    {"update_rows", make_update_rows},
    {"take_largest", make_take_largest},
    {"ctc", make_ctc},
    {"ctc_grad", make_ctc_grad},
    {"ctc_collapse", make_ctc_collapse},
    {"edit_distance", make_edit_distance},
    {"crf", make_crf},
    {"crf_grad", make_crf_grad},
    {"viterbi", make_viterbi},
};

bool& side_thread() {
  thread_local bool is_one = false;
  return is_one;
}

}  // namespace

void become_side_thread() { side_thread() = true; }
bool is_side_thread() { return side_thread(); }

std::unique_ptr<Kernel> make_kernel(const Call& call) {
  for (const Maker& maker : kMakers) {
    if (maker.kernel == call.kernel) return maker.make(call);
  }
  return make_backend_kernel(call);
}

}  // namespace weft::kernels
