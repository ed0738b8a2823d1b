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

}  // namespace weft::kernels
