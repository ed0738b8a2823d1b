#include "weft/passes/thin_gradients.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include "weft/ops/epilogue.hpp"
#include "weft/passes/results.hpp"

namespace weft {
namespace {

// A smaller gradient stays in a cache.
constexpr Index kFewestElements = Index{1} << 18U;
// The multiply-adds that the norm may cost for each element of the gradient.
constexpr Index kMostWork = 4;

// Whether a map only sums the squares of its one input.
bool is_sum_of_squares(const Instruction& map) {
  if (!map.is("map") || map.inputs.size() != 1 || map.outputs.size() != 1) return false;
  const MapProgram& program = map.call.map;
  const MapOutput& output = program.outputs[0];
  return program.steps.size() == 1 && program.steps[0].fn == Fn::mul && output.source == 1 &&
         output.reduced && output.combiner == Combiner::sum &&
         volume(map.call.outputs[0].shape) == 1 && program.shape == map.call.inputs[0].shape;
}

// The number of samples in a product that is worth deferring, and otherwise 0.
Index thin_depth(const Instruction& product) {
  const Call& call = product.call;
  if (!product.is("matmul") || product.replicated || !product.when.always() ||
      product.inputs.size() != 2 || has_epilogue(call) || call.outputs[0].dtype != DType::f32 ||
      call.attrs.flag("bf16") || call.attrs.integer("batch_dims") != 0 ||
      !call.attrs.flag("transpose_a") || call.attrs.flag("transpose_b") ||
      std::ranges::any_of(call.inputs, &TensorSpec::channels_last)) {
    return 0;
  }
  const Shape& a = call.inputs[0].shape;
  const Index depth = volume(Shape(a.begin(), a.begin() + call.attrs.integer("inner_dims")));
  const Index elements = volume(call.outputs[0].shape);
  const Index operands = volume(a) + volume(call.inputs[1].shape);
  return elements >= kFewestElements && depth * operands <= kMostWork * elements ? depth : 0;
}

class Deferrer {
 public:
  explicit Deferrer(Program& program)
      : program_(program), main_(program.main), readers_(program.tensors.size()) {
    for (int i = 0; i < length(main_); ++i) {
      for (const int t : main_[i].inputs) readers_[t].push_back(i);
    }
    for (const int t : results_of(program)) readers_[t].clear();
  }

  void run() {
    for (int p = 0; p < length(main_); ++p) {
      if (const Index depth = thin_depth(main_[p]); depth > 0) consider(p, depth);
    }
    if (replaced_.empty()) return;
    std::vector<Instruction> main;
    for (int i = 0; i < length(main_); ++i) {
      const auto found = replaced_.find(i);
      if (found == replaced_.end()) {
        main.push_back(std::move(main_[i]));
      } else {
        std::ranges::move(found->second, std::back_inserter(main));
      }
    }
    main_ = std::move(main);
  }

 private:
  void consider(int p, Index depth) {
    Instruction product = main_[p];
    const std::vector<int>& readers = readers_[product.outputs[0]];
    if (readers.size() != 2 || replaced_.contains(readers[1])) return;
    const Instruction& norm = main_[readers[0]];
    const Instruction& update = main_[readers[1]];
    if (!is_sum_of_squares(norm) || norm.replicated || !update.is("map") ||
        update.role != Role::update) {
      return;
    }
    replaced_[p] = {};
    replaced_[readers[0]] = norm_from_factors(product, norm, depth);
    product.role = update.role;
    product.micro_batch = update.micro_batch;
    replaced_[readers[1]] = {std::move(product), update};
  }

  std::vector<Instruction> norm_from_factors(const Instruction& product, const Instruction& norm,
                                             Index depth) {
    const int result = norm.outputs[0];
    const std::string name = program_.tensors[result].name;
    std::vector<Instruction> made;
    const auto emit = [&](Call call, std::vector<int> inputs, int output) {
      program_.refresh(made.emplace_back(Instruction{.inputs = std::move(inputs),
                                                     .outputs = {output},
                                                     .call = std::move(call),
                                                     .role = norm.role,
                                                     .micro_batch = norm.micro_batch,
                                                     .chain = norm.chain}));
      return output;
    };
    const auto wide = [&](const Shape& shape, const std::string& suffix) {
      return program_.add({TensorSpec::whole(shape, DType::f64), name + suffix});
    };
    const auto gram_matrix = [&](int k, const std::string& side) {
      const Shape& shape = product.call.inputs[k].shape;
      const int copy = emit({.kernel = "map", .map = {shape, {{Fn::copy, {0, -1, -1}}}, {{1}}}},
                            {product.inputs[k]}, wide(shape, side));
      const int rows = emit({"view"}, {copy}, wide({depth, volume(shape) / depth}, side + "_rows"));
      const Attrs form{{"batch_dims", Index{0}}, {"inner_dims", Index{1}}, {"transpose_b", true}};
      return emit({"matmul", form}, {rows, rows}, wide({depth, depth}, side + "_gram"));
    };
    const int left = gram_matrix(0, "'left");
    const int right = gram_matrix(1, "'right");
    const int sum =
        emit({.kernel = "map", .map = {{depth, depth}, {{Fn::mul, {0, 1, -1}}}, {{2, true}}}},
             {left, right}, wide({1, 1}, "'sum"));
    const int number = emit({"view"}, {sum}, wide({}, "'number"));
    // Rounding may leave a vanishing sum below 0, whose root would pass for a bad step.
    const Shape shape = program_.tensors[result].spec.shape;
    emit({.kernel = "map", .map = {shape, {{Fn::abs, {0, -1, -1}}}, {{1}}}}, {number}, result);
    return made;
  }

  Program& program_;
  std::vector<Instruction>& main_;
  std::vector<std::vector<int>> readers_;  // by tensor; none for one that outlives the step
  std::map<int, std::vector<Instruction>> replaced_;  // by place
};

}  // namespace

void defer_thin_gradients(Program& program) { Deferrer(program).run(); }

}  // namespace weft
