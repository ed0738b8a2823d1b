#pragma once

#include <exception>

#include "weft/api/op.hpp"
#include "weft/ir/op.hpp"
#include "weft/nn/layer.hpp"

namespace weft::library {

// A gradient is needed that an application's derivative leaves out.
struct NoGradient : InputError {
  using InputError::InputError;
};

// The built-in ops and an application's. Throws InputError for a definition that is incomplete.
//
// With `failure`, which must outlive the table's kernels, one that throws leaves its exception
// there and NaN as its result, so that its rank keeps up with the others to the end of the step.
// While the exception is there, all the others give NaN without running.
OpTable table_with(const api::Ops& own, std::exception_ptr* failure = nullptr);

// The layers by which decks use those ops.
nn::LayerTable layers_of(const api::Ops& own);

}  // namespace weft::library
