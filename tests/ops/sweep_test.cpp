// Checks every row of cases.cpp, and every node of its backward pass.

#include <fmt/core.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <set>

#include "ops/cases.hpp"
#include "ops/interpreter.hpp"
#include "weft/autodiff/gradients.hpp"
#include "weft/base/error.hpp"
#include "weft/kernels/device.hpp"
#include "weft/ops/table.hpp"

namespace weft::sweep {

void PrintTo(const Case& row, std::ostream* out) { *out << row.name; }

namespace {

constexpr std::array kPrecisions{DType::f32, DType::f64};

double tolerance_of(DType precision) { return precision == DType::f32 ? 1e-5 : 1e-12; }

const OpTable& op_table() {
  static const OpTable table = ops::builtin_table();
  return table;
}

// A row's graph, with a loss that weights each element of the result at random.
struct Model {
  Graph graph;
  Builder builder{graph, op_table()};
  Tensors fed;  // the operands, then the weights
  Vals operands;
  Val result;
  Val loss;
  Vals gradients;
  int own_nodes = 0;  // those before the loss

  Model(const Case& row, DType precision) {
    Site site{builder, precision};
    for (const Operand& operand : row.operands) {
      operands.push_back(feed(operand, precision));
      const Val x = operands.back();
      site.in.push_back(
          operand.channels_last ? builder.emit("reorder", {x}, {{"channels_last", true}}) : x);
    }
    result = row.build(site);
    own_nodes = length(graph.nodes);
    const Val weighted = ops::cast(result, precision) * feed({result.shape()}, precision);
    loss = ops::sum(weighted, ops::all_dims(weighted));
    if (row.slope != Slope::refused) differentiate();
  }

  void differentiate() {
    Vals sources = operands;
    std::erase_if(sources, [](Val x) { return !is_float(x.dtype()); });
    gradients = weft::gradients(loss, sources);
    for (int i = 0; i < length(operands); ++i) {
      if (!is_float(operands[i].dtype())) gradients.insert(gradients.begin() + i, Val{});
    }
  }

  // Both precisions get the same values.
  Val feed(const Operand& operand, DType precision) {
    const TensorSpec drawn = TensorSpec::whole(operand.shape, operand.dtype.value_or(DType::f32));
    Tensor& tensor = fed.emplace_back(random_tensor(drawn, fed.size(), operand.low, operand.high));
    tensor.spec.dtype = operand.dtype.value_or(precision);
    return ops::input(builder, fmt::format("x{}", fed.size()), operand.shape, tensor.spec.dtype);
  }
};

Tensor combined(Tensor a, const Tensor& b, const std::function<double(double, double)>& join) {
  std::ranges::transform(a.values, b.values, a.values.begin(), join);
  return a;
}

class OpSweep : public testing::TestWithParam<Case> {};

TEST_P(OpSweep, ValuesMatchPlainLoops) {
  const Case& row = GetParam();
  for (const DType precision : kPrecisions) {
    Model model(row, precision);
    ASSERT_EQ(model.result.shape(), row.shape);
    if (!row.reference) continue;
    const Tensor actual = evaluate(model.graph, model.fed, model.result.id)[model.result.id];
    const Tensors operands(model.fed.begin(), model.fed.end() - 1);
    Tensor expected{actual.spec};
    for_each_index(row.shape, [&](const Shape& at) {
      expected.values.push_back(row.reference(operands, at));
    });
    EXPECT_EQ(difference(actual, expected, tolerance_of(precision)), "") << to_string(precision);
  }
}

// A wrong element of the gradient shows in its product with a random direction.
void expect_slopes(const Model& model, int operand, const Tensor& gradient) {
  constexpr double kStride = 1e-6;
  for (const int seed : {100, 101, 102}) {
    const Tensor direction = random_tensor(gradient.spec, seed, -1, 1);
    const auto loss_at = [&](double stride) {
      Tensors fed = model.fed;
      fed[operand] =
          combined(fed[operand], direction, [=](double x, double d) { return x + stride * d; });
      return evaluate(model.graph, fed, model.loss.id)[model.loss.id].values[0];
    };
    const double measured = (loss_at(kStride) - loss_at(-kStride)) / (2 * kStride);
    const double derived = std::inner_product(gradient.values.begin(), gradient.values.end(),
                                              direction.values.begin(), 0.0);
    EXPECT_NEAR(derived, measured, 1e-7 * std::max(1.0, std::abs(measured)))
        << "operand " << operand;
  }
}

TEST_P(OpSweep, GradientsMatchFiniteDifferences) {
  const Case& row = GetParam();
  Model model(row, DType::f64);
  if (row.slope == Slope::refused) {
    EXPECT_THROW(model.differentiate(), InputError);
    return;
  }
  const Model single(row, DType::f32);
  const Tensors values = evaluate(model.graph, model.fed);
  const Tensors single_values = evaluate(single.graph, single.fed);
  for (int i = 0; i < length(model.operands); ++i) {
    const bool flows = row.slope != Slope::zero && is_float(model.operands[i].dtype());
    ASSERT_EQ(static_cast<bool>(model.gradients[i]), flows) << "operand " << i;
    if (!flows) continue;
    const Tensor& gradient = values[model.gradients[i].id];
    if (row.slope == Slope::rounded) {
      EXPECT_EQ(difference(gradient, model.fed.back(), 0x1p-8), "");
    } else {
      expect_slopes(model, i, gradient);
    }
    EXPECT_EQ(difference(single_values[single.gradients[i].id], gradient, tolerance_of(DType::f32)),
              "")
        << "operand " << i << " in f32";
  }
}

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

void expect_splits(const Graph& graph, const Node& node, const Tensors& values, double tolerance) {
  const Rule rule = rule_of(graph, node);
  const Tensors inputs = operands_of(node, values);
  const auto expect_whole = [&](int f, int g, std::vector<Range> (*cut)(Index)) {
    std::vector<std::vector<Range>> ranges(rule.factors.size());
    for (int k = 0; k < length(ranges); ++k) {
      ranges[k] =
          k == f || k == g ? cut(rule.factors[k]) : std::vector<Range>{{0, rule.factors[k]}};
    }
    const Tensors joined = run_split(graph, node, inputs, ranges);
    for (int o = 0; o < length(joined); ++o) {
      EXPECT_EQ(difference(joined[o], values[node.outputs[o]], tolerance), "")
          << fmt::format("result {} of {} {}, {}, split on factors {} and {}", o, node.op->name,
                         to_string(node.attrs), to_string(joined[o].spec.dtype), f, g);
    }
  };
  const std::vector<int> factors = splittable_factors(node, rule);
  for (const int f : factors) {
    expect_whole(f, f, narrow_parts);
    for (const int g : factors) {
      if (g >= f) expect_whole(f, g, uneven_parts);
    }
  }
}

// The nodes of the loss are the same in every row, and have rows of their own.
bool belongs_to_row(const Model& model, NodeId n) {
  const Node& node = model.graph.nodes[n];
  return !is_input(node) && (node.role == Role::backward ? node.origin : n) < model.own_nodes;
}

TEST_P(OpSweep, ShardsMakeUpTheWhole) {
  for (const DType precision : kPrecisions) {
    const Model model(GetParam(), precision);
    const Tensors values = evaluate(model.graph, model.fed);
    for (NodeId n = 0; n < length(model.graph.nodes); ++n) {
      if (!belongs_to_row(model, n)) continue;
      const Node& node = model.graph.nodes[n];
      const bool exact = node.op->name == "state" || node.op->name == "dropout";
      expect_splits(model.graph, node, values, exact ? 0 : tolerance_of(precision));
    }
  }
}

// Whether the op gives the same if the `partial` operands are combined before it or after it.
void expect_to_pass(const Graph& graph, const Node& node, const Tensors& values,
                    const std::vector<int>& partial, Combiner combiner) {
  const auto join = [=](double a, double b) {
    return combiner == Combiner::sum ? a + b : std::max(a, b);
  };
  const Tensors first = operands_of(node, values);
  Tensors second = first;
  Tensors both = first;
  for (const int i : partial) {
    second[i] = random_tensor(first[i].spec, 200 + i);
    both[i] = combined(first[i], second[i], join);
  }
  const Tensor after = combined(values[node.outputs[0]], run_whole(graph, node, second)[0], join);
  EXPECT_EQ(difference(after, run_whole(graph, node, both)[0], tolerance_of(DType::f64)), "")
      << node.op->name << " in operand " << partial[0];
}

TEST_P(OpSweep, PartialValuesPassWhereDeclared) {
  const Model model(GetParam(), DType::f64);
  const Tensors values = evaluate(model.graph, model.fed);
  for (const Node& node : model.graph.nodes) {
    const Linearity linearity = node.op->linearity;
    if (linearity == Linearity::none) continue;
    std::vector<int> all(node.inputs.size());
    std::iota(all.begin(), all.end(), 0);
    expect_to_pass(model.graph, node, values,
                   linearity == Linearity::jointly ? all : std::vector{0}, Combiner::sum);
    if (linearity == Linearity::moves)
      expect_to_pass(model.graph, node, values, {0}, Combiner::max);
    for (int i = 1; linearity == Linearity::either && i < length(all); ++i) {
      expect_to_pass(model.graph, node, values, {i}, Combiner::sum);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, OpSweep, testing::ValuesIn(all_cases()),
                         testing::PrintToStringParamName());

TEST(OpTable, EveryOpHasARowInTheSweep) {
  // These cannot be differentiated, so their place is in the backward pass of a row.
  const std::set<std::string> backward_only{"attention_grad", "crf_grad",  "ctc_grad",
                                            "max_pool_grad",  "norm_grad", "recurrent_grad"};
  std::set<std::string> covered;
  for (const Case& row : all_cases()) {
    const Model model(row, DType::f64);
    for (NodeId n = 0; n < length(model.graph.nodes); ++n) {
      const std::string& op = model.graph.nodes[n].op->name;
      if (n < model.own_nodes || backward_only.contains(op)) covered.insert(op);
    }
  }
  for (const std::string& op : op_table().names()) {
    EXPECT_TRUE(covered.contains(op)) << "op '" << op << "' needs a row in cases.cpp";
  }
}

}  // namespace
}  // namespace weft::sweep

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  const weft::kernels::Device device;
  return RUN_ALL_TESTS();
}
