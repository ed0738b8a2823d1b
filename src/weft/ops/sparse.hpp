#pragma once

#include "weft/ir/builder.hpp"

// The ops that update a table in the rows that a step has read, in the manner of ops/emit.hpp.
// Their sizes are those of the look-ups, and no work grows with the table. They have no derivative.

namespace weft::ops {

// Kernel "counted_ids" (ids, counted) -> i64: each id, or -1 where `counted` is 0.
Val counted_ids(Val ids, Val counted);

// The gradient of a table. Each row that was read appears once, at the place of its first look-up.
struct SparseRows {
  Val ids;     // i64[count]; -1 at the other places
  Val values;  // [count, features]; zeros at the other places
};

// Adds up the `values` of equal `ids`, in the order of their places, and passes over ids of -1.
// Kernel "first_places" (ids) -> (ids that are not repeats, for each id the place of its first).
SparseRows merge_rows(Val ids, Val values);

// Kernel "update_rows" {beta1, beta2, eps}, with no moment for SGD, one for Adagrad and two for
// Adam: (ids, values, applies, gain, rate, table, moments...) -> (table, moments...). The gradient
// is `values` times `gain`, and nothing changes if `applies` is 0. Each output may have the memory
// of its input, and is otherwise a whole copy.
constexpr int kUpdatedTable = 5;  // its place among the inputs
std::vector<Val> update_rows(const SparseRows& gradient, Val applies, Val gain, Val rate,
                             const std::vector<Val>& state, Attrs optimizer);

}  // namespace weft::ops
