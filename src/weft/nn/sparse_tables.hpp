#pragma once

#include <vector>

#include "weft/nn/training.hpp"
#include "weft/ops/sparse.hpp"

namespace weft::nn {

// Throws InputError if the update of a sparse table would have to touch rows that were not read.
void check_sparse_tables(const Graph& graph, const std::vector<Trainable>& parameters,
                         const OptimizerSettings& optimizer);

// `gradients` has that of each look-up's result, or null. One look-up of the table must have one.
ops::SparseRows sparse_gradient(ValueId table, const std::vector<SparseLookup>& lookups,
                                const std::vector<Val>& gradients);

}  // namespace weft::nn
