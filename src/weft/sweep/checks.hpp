#pragma once

#include <string>
#include <vector>

#include "weft/sweep/interpreter.hpp"

namespace weft::sweep {

// What must hold for every op. Each check returns a line for each fault.
using Faults = std::vector<std::string>;

inline double tolerance_of(DType precision) { return precision == DType::f32 ? 1e-5 : 1e-12; }

Tensor combined(Tensor a, const Tensor& b, const std::function<double(double, double)>& join);

// Compares the gradient of `loss` by one of the `fed` tensors with finite differences, in f64.
Faults check_slopes(const Graph& graph, const Tensors& fed, ValueId loss, int operand,
                    const Tensor& gradient);

// Splits each factor of a node, and each pair of them, and compares with the graph's `values`.
Faults check_splits(const Graph& graph, const Node& node, const Tensors& values, double tolerance);

}  // namespace weft::sweep
