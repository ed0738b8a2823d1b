#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"

namespace weft {

// A sliding window: position o of the windows covers the field at o * stride - padding + j, for
// j in [0, span).
struct Window {
  Index stride = 1;
  Index padding = 0;
  Index span = 1;
  // False: the factor counts windows and the dim is the field. True: the other way round.
  bool transposed = false;
};

// How one dim of an operand or a result depends on the op's factors.
struct DimRule {
  int factor = -1;  // -1: the dim is whole in every shard
  Index scale = 1;  // the dim is the factor times this many minor elements, which stay together
  std::optional<Window> window;  // operands only: the shard needs a halo

  // The part of a dim of `extent` that a range of the factor reads or writes.
  Range range(Range of_factor, Index extent) const;
};

// An op's iteration space, like an einsum. The op may be run on any range of each factor. A
// factor that a result lacks is reduced: splitting it leaves that result partial.
struct Rule {
  std::vector<Index> factors;  // their sizes
  std::vector<std::vector<DimRule>> inputs;
  std::vector<std::vector<DimRule>> outputs;
  Combiner combiner = Combiner::sum;
  // Takes over mesh axes that operands bring on whole dims, as heads do from the sequence.
  int refuge = -1;
  // A factor that micro-batches may split but ranks may not.
  int only_in_time = -1;
  // A factor whose split changes the result, and which therefore always follows the data axis.
  int only_by_data = -1;
  // The ranks that would each compute the result combine theirs, so that all have the same.
  bool agreed = false;
  // The kernel draws random numbers by the global index of dim 0, so rows must keep their places.
  bool placed_rows = false;

  DimRule add_factor(Index size);
  // The dims of an input or, counting on, of an output.
  const std::vector<DimRule>& slot(int index) const;
};

// The dim that depends on `factor`, or -1.
int dim_of(const std::vector<DimRule>& dims, int factor);

}  // namespace weft
