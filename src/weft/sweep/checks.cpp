#include "weft/sweep/checks.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <numeric>

namespace weft::sweep {
namespace {

// A short part, an empty one and the rest.
std::vector<Range> uneven_parts(Index size) {
  const Index cut = ceil_div(size, 3);
  return {{0, cut}, {cut, cut}, {cut, size}};
}

// As a mesh axis of 8 cuts: parts narrower than a halo, and empty ones at the end.
std::vector<Range> narrow_parts(Index size) {
  std::vector<Range> parts(std::min<Index>(size + 1, 8));
  for (int p = 0; p < length(parts); ++p) parts[p] = even_part({0, size}, length(parts), p);
  return parts;
}

// Only a factor that a dim depends on can be split.
std::vector<int> splittable_factors(const Node& node, const Rule& rule) {
  std::vector<int> factors;
  for (int f = node.op->name == "shard_sum" ? 1 : 0; f < length(rule.factors); ++f) {
    const auto has_it = [f](const std::vector<DimRule>& dims) { return dim_of(dims, f) >= 0; };
    if (std::ranges::any_of(rule.inputs, has_it) || std::ranges::any_of(rule.outputs, has_it)) {
      factors.push_back(f);
    }
  }
  return factors;
}

}  // namespace

Tensor combined(Tensor a, const Tensor& b, const std::function<double(double, double)>& join) {
  std::ranges::transform(a.values, b.values, a.values.begin(), join);
  return a;
}

// A wrong element of the gradient shows in its product with a random direction.
Faults check_slopes(const Graph& graph, const Tensors& fed, ValueId loss, int operand,
                    const Tensor& gradient) {
  constexpr double kStride = 1e-6;
  for (const int seed : {100, 101, 102}) {
    const Tensor direction = random_tensor(gradient.spec, seed, -1, 1);
    const auto loss_at = [&](double stride) {
      Tensors moved = fed;
      moved[operand] =
          combined(fed[operand], direction, [=](double x, double d) { return x + stride * d; });
      return evaluate(graph, moved, loss)[loss].values[0];
    };
    const double measured = (loss_at(kStride) - loss_at(-kStride)) / (2 * kStride);
    const double derived = std::inner_product(gradient.values.begin(), gradient.values.end(),
                                              direction.values.begin(), 0.0);
    if (std::abs(derived - measured) <= 1e-7 * std::max(1.0, std::abs(measured))) continue;
    return {fmt::format("the gradient of operand {} gives a slope of {}, and finite differences {}",
                        operand, derived, measured)};
  }
  return {};
}

Faults check_splits(const Graph& graph, const Node& node, const Tensors& values, double tolerance) {
  Faults faults;
  const Rule rule = rule_of(graph, node);
  const Tensors inputs = operands_of(node, values);
  const auto compare = [&](int f, int g, std::vector<Range> (*cut)(Index)) {
    std::vector<std::vector<Range>> ranges(rule.factors.size());
    for (int k = 0; k < length(ranges); ++k) {
      ranges[k] =
          k == f || k == g ? cut(rule.factors[k]) : std::vector<Range>{{0, rule.factors[k]}};
    }
    const Tensors joined = run_split(graph, node, inputs, ranges);
    for (int o = 0; o < length(joined); ++o) {
      const std::string fault = difference(joined[o], values[node.outputs[o]], tolerance);
      if (fault.empty()) continue;
      faults.push_back(fmt::format(
          "result {} of {}{} in {}, split on {}, differs from the whole: {}", o, node.op->name,
          to_string(node.attrs), to_string(joined[o].spec.dtype),
          f == g ? fmt::format("factor {}", f) : fmt::format("factors {} and {}", f, g), fault));
    }
  };
  const std::vector<int> factors = splittable_factors(node, rule);
  for (const int f : factors) {
    compare(f, f, narrow_parts);
    for (const int g : factors) {
      if (g >= f) compare(f, g, uneven_parts);
    }
  }
  return faults;
}

}  // namespace weft::sweep
