// The op sweep, for an application's op.

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "weft/autodiff/gradients.hpp"
#include "weft/kernels/device.hpp"
#include "weft/kernels/space.hpp"
#include "weft/library/emitter.hpp"
#include "weft/library/own_ops.hpp"
#include "weft/ops/emit.hpp"
#include "weft/sweep/checks.hpp"

namespace weft::library {
namespace {

using sweep::Faults;
using sweep::Tensor;

// The op, a loss that weights each element of its result at random, and the gradients of that.
class Trial {
 public:
  Trial(const api::Ops& own, const OpTable& ops, const api::OpTest& test, DType precision)
      : builder_(graph_, ops), precision_(precision) {
    const nn::LayerTable layers = layers_of(own);
    Emitter emitter(builder_, precision, layers);
    std::vector<api::Value> operands;
    std::vector<Val> sources;
    for (const api::TestOperand& operand : test.operands) {
      const Val x = feed(operand);
      operands.push_back(emitter.wrap(x));
      if (!operand.integer) sources.push_back(x);
    }
    result_ = emitter.unwrap(emitter.apply(test.op, operands, test.attributes));
    loss_ = nn::total(result_ * feed({result_.shape()}));
    if (std::ranges::find(own, test.op, &api::Op::name)->derivative) differentiate(sources);
    values_ = sweep::evaluate(graph_, fed_);
  }

  Faults check_values(const api::OpTest& test) const {
    const Tensor& result = values_[result_.id];
    if (!std::ranges::all_of(result.values, [](double x) { return std::isfinite(x); })) {
      return {fmt::format("in {}, an element of the result is not finite or was not written",
                          to_string(precision_))};
    }
    if (!test.reference) return {};
    std::vector<std::vector<double>> operands(test.operands.size());
    for (int i = 0; i < length(operands); ++i) operands[i] = fed_[i].values;
    const Tensor expected{result.spec, test.reference(operands)};
    if (expected.values.size() != result.values.size()) {
      return {fmt::format("the reference gives {} numbers, but the result has shape {}",
                          expected.values.size(), to_string(result.spec.shape))};
    }
    return differences("the result differs from the reference", result, expected);
  }

  Faults check_slopes() const {
    Faults faults;
    for (const auto& [operand, gradient] : gradients_) {
      std::ranges::move(sweep::check_slopes(graph_, fed_, loss_.id, operand, values_[gradient]),
                        std::back_inserter(faults));
    }
    return faults;
  }

  Faults compare_with(const Trial& exact) const {
    Faults faults = differences("the result differs from that in f64", values_[result_.id],
                                exact.values_[exact.result_.id]);
    for (const auto& [operand, gradient] : gradients_) {
      std::ranges::move(
          differences(fmt::format("the gradient of operand {} differs from that in f64", operand),
                      values_[gradient], exact.values_[exact.gradients_.at(operand)]),
          std::back_inserter(faults));
    }
    return faults;
  }

  // Of the op, and of the application's ops in its derivative.
  Faults check_splits() const {
    Faults faults;
    for (const Node& node : graph_.nodes) {
      if (!node.op->make_kernel) continue;
      std::ranges::move(sweep::check_splits(graph_, node, values_, sweep::tolerance_of(precision_)),
                        std::back_inserter(faults));
    }
    return faults;
  }

 private:
  // Both precisions get the same values.
  Val feed(const api::TestOperand& operand) {
    const DType dtype = operand.integer ? DType::i64 : precision_;
    const Val x = ops::input(builder_, fmt::format("x{}", fed_.size()), operand.shape, dtype);
    const TensorSpec drawn = TensorSpec::whole(operand.shape, operand.integer ? dtype : DType::f32);
    fed_.push_back(sweep::random_tensor(drawn, fed_.size(), operand.low, operand.high));
    fed_.back().spec.dtype = dtype;
    return x;
  }

  // One operand at a time, since a derivative may leave some out. Using those is an error anyway.
  void differentiate(const std::vector<Val>& sources) {
    for (const Val source : sources) {
      const Graph before = graph_;
      try {
        // The operands are the graph's first values.
        gradients_[source.id] = gradients(loss_, {source})[0].id;
      } catch (const NoGradient&) {
        graph_ = before;
        builder_.context = {};
      }
    }
    if (gradients_.empty()) throw InputError("the derivative gives no gradient for any operand");
  }

  Faults differences(const std::string& what, const Tensor& actual, const Tensor& expected) const {
    const std::string fault = sweep::difference(actual, expected, sweep::tolerance_of(precision_));
    if (fault.empty()) return {};
    return {fmt::format("in {}, {}: {}", to_string(precision_), what, fault)};
  }

  Graph graph_;
  Builder builder_;
  DType precision_;
  sweep::Tensors fed_;  // the operands, then the weights
  sweep::Tensors values_;
  Val result_;
  Val loss_;
  std::map<int, ValueId> gradients_;  // by operand
};

Faults sweep_op(const api::Ops& own, const api::OpTest& test) {
  const OpTable ops = table_with(own);
  const Trial exact(own, ops, test, DType::f64);
  const Trial single(own, ops, test, DType::f32);
  Faults faults;
  for (const Faults& found :
       {exact.check_values(test), single.check_values(test), exact.check_slopes(),
        single.compare_with(exact), exact.check_splits(), single.check_splits()}) {
    for (const std::string& fault : found) {
      if (!contains(faults, fault)) faults.push_back(fault);
    }
  }
  return faults;
}

}  // namespace
}  // namespace weft::library

std::vector<std::string> weft::api::check(const Ops& ops, const OpTest& test) {
  if (!kernels::kokkos_is_running())
    throw Error("checking an op needs Kokkos to be running; see weft::api::Environment");
  if (std::ranges::count(ops, test.op, &Op::name) == 0)
    throw InputError(fmt::format("the application has no op '{}'", test.op));
  const kernels::Device device;
  try {
    return library::sweep_op(ops, test);
  } catch (const Error& error) {
    return {error.what()};
  }
}
