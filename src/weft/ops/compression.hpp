#pragma once

#include "weft/ir/builder.hpp"

// The ops with which data-parallel workers exchange the largest elements of their gradients, in the
// manner of ops/emit.hpp. Dim 0 counts the workers and lies on the data axis. None has a
// derivative.

namespace weft::ops {

// [workers, x...]. Each worker reads its own part of `x`, as a partial sum along the data axis, so
// the result depends on the layout and its rows add up to `x`. The kernel only repeats its operand.
Val parts(Val x, Index workers);

struct Largest {
  Val places;  // [workers, count]: row-major within a row of x; i32 unless that is too narrow
  Val values;  // [workers, count, 1]
  Val kept;    // like x: 0 at those places and 1 elsewhere
};

// Kernel "take_largest" {count}: the elements of each row with the largest magnitudes, in the order
// of their places. NaN is the largest of all, and of equal ones the earliest are taken.
Largest take_largest(Val x, Index count);

// Zeros of `shape`, with all rows' values added at their places in the order of the rows.
Val add_at(Val places, Val values, const Shape& shape);

}  // namespace weft::ops
