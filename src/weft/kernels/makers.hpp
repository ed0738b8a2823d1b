#pragma once

#include <memory>

#include "weft/kernels/kernel.hpp"

// The kernels that every back end shares. Their contracts are in ir/call.hpp and ops/emit.hpp.

namespace weft::kernels {

std::unique_ptr<Kernel> make_map(const Call& call);
std::unique_ptr<Kernel> make_copy(const Call& call);
std::unique_ptr<Kernel> make_iota(const Call& call);
std::unique_ptr<Kernel> make_rope(const Call& call);
std::unique_ptr<Kernel> make_random(const Call& call);
std::unique_ptr<Kernel> make_dropout(const Call& call);
std::unique_ptr<Kernel> make_embedding(const Call& call);
std::unique_ptr<Kernel> make_embedding_grad(const Call& call);
std::unique_ptr<Kernel> make_norm(const Call& call);
std::unique_ptr<Kernel> make_norm_grad(const Call& call);
std::unique_ptr<Kernel> make_shard_sum(const Call& call);

// These have one source for all back ends, in portable/. Their contracts are in ops/sequences.hpp,
// ops/sparse.hpp, ops/compression.hpp and passes/packing.hpp.
std::unique_ptr<Kernel> make_select_rows(const Call& call);
std::unique_ptr<Kernel> make_take_rows(const Call& call);
std::unique_ptr<Kernel> make_counted_ids(const Call& call);
std::unique_ptr<Kernel> make_first_places(const Call& call);
std::unique_ptr<Kernel> make_update_rows(const Call& call);
std::unique_ptr<Kernel> make_take_largest(const Call& call);
std::unique_ptr<Kernel> make_ctc(const Call& call);
std::unique_ptr<Kernel> make_ctc_grad(const Call& call);
std::unique_ptr<Kernel> make_ctc_collapse(const Call& call);
std::unique_ptr<Kernel> make_edit_distance(const Call& call);
std::unique_ptr<Kernel> make_crf(const Call& call);
std::unique_ptr<Kernel> make_crf_grad(const Call& call);
std::unique_ptr<Kernel> make_viterbi(const Call& call);

}  // namespace weft::kernels
