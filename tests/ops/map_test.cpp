// Fused programs, and sizes of many blocks, which single ops do not reach.

#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <random>

#include "ops/reference.hpp"
#include "weft/sweep/interpreter.hpp"

namespace weft::sweep {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

// One element at a time. Each step is rounded to `arithmetic`.
Tensors plain_map(const Call& call, const Tensors& inputs, DType arithmetic) {
  const MapProgram& map = call.map;
  Tensors results;
  for (int o = 0; o < length(map.outputs); ++o) {
    results.push_back(
        filled(call.outputs[o], map.outputs[o].combiner == Combiner::sum ? 0 : -kInfinity));
  }
  std::vector<double> registers(inputs.size() + map.steps.size());
  for_each_index(map.shape, [&](const Shape& at) {
    double* const known = registers.data();
    double* next = known;
    for (const Tensor& input : inputs) *next++ = input(at);
    for (const MapStep& step : map.steps) {
      const auto arg = [&](int a) { return step.args[a] < 0 ? 0 : known[step.args[a]]; };
      const double value =
          step.fn == Fn::constant ? step.value : function_value(step.fn, arg(0), arg(1), arg(2));
      *next++ = arithmetic == DType::f32 ? static_cast<float>(value) : value;
    }
    for (int o = 0; o < length(results); ++o) {
      double& total = results[o].values[results[o].place(at)];
      const Fn join = map.outputs[o].combiner == Combiner::sum ? Fn::add : Fn::maximum;
      total = function_value(join, total, known[map.outputs[o].source], 0);
    }
  });
  return results;
}

// Programs of functions that round just as the plain loop does.
class RandomMap {
 public:
  RandomMap(int seed, const Shape& shape, int steps) : random_(seed) {
    call_.map.shape = shape;
    precision_ = below(4) == 0 ? DType::f64 : DType::f32;
    channels_last_ = below(2) == 0;
    for (int i = below(5); i >= 0; --i) add_input();
    for (int s = below(steps + 1); s > 0; --s) add_step();
    for (int o = below(4); o >= 0; --o) add_output();
  }

  void check() const {
    const auto wide = [](const TensorSpec& spec) { return spec.dtype == DType::f64; };
    const bool f64 =
        std::ranges::any_of(call_.inputs, wide) || std::ranges::any_of(call_.outputs, wide);
    const Tensors expected = plain_map(call_, inputs_, f64 ? DType::f64 : DType::f32);
    const Tensors actual = run_call(call_, inputs_, shared_);
    for (int o = 0; o < length(actual); ++o) {
      const MapOutput& output = call_.map.outputs[o];
      Tensor wanted = expected[o];
      for (double& value : wanted.values) value = rounded(value, wanted.spec.dtype);
      const bool summed = output.reduced && output.combiner == Combiner::sum;
      // Rounding errors add up like a random walk, even where the terms cancel.
      const auto terms = static_cast<double>(volume(call_.map.shape)) / length(wanted.values);
      const double tolerance = (f64 ? 1e-14 : 2e-6) * std::sqrt(std::max(terms, 1.0));
      EXPECT_EQ(difference(actual[o], wanted, summed ? tolerance : 0), "") << "output " << o;
    }
  }

 private:
  int below(int bound) { return static_cast<int>(random_() % bound); }

  int some_register() {
    const int count = length(inputs_) + length(call_.map.steps);
    return count - 1 - below(below(2) == 0 ? count : std::min(count, 3));
  }

  TensorSpec some_spec(bool broadcast, DType dtype) {
    Shape shape = call_.map.shape;
    for (Index& extent : shape) extent = broadcast && below(2) == 0 ? 1 : extent;
    TensorSpec spec = TensorSpec::whole(shape, dtype);
    spec.channels_last = channels_last_ != (below(6) == 0);
    return spec;
  }

  void add_input() {
    constexpr std::array kOthers{DType::f32, DType::bf16, DType::i32, DType::i64};
    TensorSpec spec = some_spec(below(2) == 0, below(4) == 0 ? kOthers.at(below(4)) : precision_);
    while (!spec.shape.empty() && spec.shape[0] == 1 && below(2) == 0)
      spec.shape.erase(spec.shape.begin());
    call_.inputs.push_back(spec);
    inputs_.push_back(random_tensor(spec, random_(), -1, 1.25));
  }

  void add_step() {
    constexpr std::array kFunctions{Fn::constant, Fn::copy, Fn::neg,   Fn::add, Fn::sub, Fn::mul,
                                    Fn::maximum,  Fn::less, Fn::where, Fn::abs, Fn::relu};
    MapStep step{.fn = kFunctions.at(below(length(kFunctions))), .value = 0.25 * below(5)};
    for (int a = 0; a < arity(step.fn); ++a) step.args.at(a) = some_register();
    call_.map.steps.push_back(step);
  }

  void add_output() {
    const bool reduced = below(2) == 0;
    TensorSpec spec = some_spec(reduced, !reduced && below(5) == 0 ? DType::bf16 : precision_);
    const int input = below(length(inputs_));
    const TensorSpec& old = call_.inputs[input];
    const bool taken =
        std::ranges::any_of(shared_, [&](const auto& pair) { return pair.second == input; });
    if (!reduced && !taken && old.shape == call_.map.shape && is_float(old.dtype)) {
      spec = old;
      shared_[length(call_.outputs)] = input;
    }
    call_.outputs.push_back(spec);
    call_.map.outputs.push_back(
        {some_register(), reduced, reduced && below(3) == 0 ? Combiner::max : Combiner::sum});
  }

  std::mt19937 random_;
  DType precision_;
  bool channels_last_;
  Call call_{.kernel = "map"};
  Tensors inputs_;
  std::map<int, int> shared_;
};

void check_random_maps(const std::vector<Shape>& shapes, int draws, int steps) {
  int seed = 0;
  for (const Shape& shape : shapes) {
    for (int draw = 0; draw < draws; ++draw) {
      SCOPED_TRACE("seed " + std::to_string(++seed) + " on " + to_string(shape));
      RandomMap(seed, shape, steps).check();
    }
  }
}

TEST(Map, LongRandomProgramsMatchAPlainLoop) {
  check_random_maps({{}, {1, 1}, {37}, {5, 7}, {2, 3, 4, 5}, {2, 1, 2, 3, 1, 2, 2, 3}}, 40, 64);
}

TEST(Map, RandomProgramsOverManyBlocksMatchAPlainLoop) {
  check_random_maps(
      {{2300}, {3, 1100}, {130, 17}, {1100, 2}, {3, 8, 9, 11}, {2, 3, 530}, {2, 530, 3}}, 20, 12);
}

TEST(Map, LongRandomProgramsOverSeveralStripsMatchAPlainLoop) {
  check_random_maps({{600}, {9, 64}, {2, 300}}, 60, 48);
}

TEST(Map, RandomProgramsThatJoinBlocksMatchAPlainLoop) {
  check_random_maps({{2, 17000}, {700, 24}, {2, 9, 1900}}, 12, 6);
}

TEST(Map, RandomProgramsOverManyTasksMatchAPlainLoop) {
  check_random_maps({{3, 9, 5200}, {2, 270, 260}}, 3, 3);
}

TEST(Map, ReductionsOverNothingGiveTheIdentity) {
  check_random_maps({{0}, {3, 0}, {2, 0, 4}}, 10, 4);
}

TEST(Map, InputsMaySwapPlaces) {
  const TensorSpec spec = TensorSpec::whole({1500}, DType::f32);
  const Tensors in{random_tensor(spec, 1), random_tensor(spec, 2)};
  const Call call{"map", {}, {spec, spec}, {spec, spec}, {spec.shape, {}, {{1}, {0}}}};
  const Tensors out = run_call(call, in, {{0, 0}, {1, 1}});
  EXPECT_EQ(out[0].values, in[1].values);
  EXPECT_EQ(out[1].values, in[0].values);
}

TEST(Map, CopiesIntegersThatItsArithmeticWouldRound) {
  for (const DType dtype : {DType::i32, DType::i64}) {
    const TensorSpec row = TensorSpec::whole({700}, dtype);
    const TensorSpec copy = TensorSpec::whole({3, 700}, dtype);
    const TensorSpec negated = TensorSpec::whole({3, 700}, DType::f32);
    const Tensor in = random_tensor(row, 1, 0, dtype == DType::i32 ? 0x1p31 : 0x1p53);
    const Call call{"map",
                    {},
                    {row},
                    {negated, copy},
                    {copy.shape, {{Fn::copy, {0}}, {Fn::neg, {0}}}, {{2}, {1}}}};
    const Tensors out = run_call(call, {in});
    for_each_index(copy.shape, [&](const Shape& at) {
      ASSERT_EQ(out[0](at), rounded(-in(at), DType::f32));
      ASSERT_EQ(out[1](at), in(at));
    });
  }
}

TEST(Map, LongSumsKeepTheirPrecision) {
  for (const Shape& kept : std::vector<Shape>{{1, 1}, {1, 24}}) {
    const TensorSpec row = TensorSpec::whole({24}, DType::f32);
    const TensorSpec column = TensorSpec::whole({200'000, 1}, DType::f32);
    const TensorSpec total = TensorSpec::whole(kept, DType::f32);
    const Call call{
        "map", {}, {row, column}, {total}, {{200'000, 24}, {{Fn::mul, {0, 1}}}, {{2, true}}}};
    const double terms = 200'000.0 * 24 / static_cast<double>(volume(kept));
    const Tensor sums = run_call(call, {filled(row, 0.1), filled(column, 1)})[0];
    EXPECT_EQ(difference(sums, filled(total, terms * 0.1F), 3e-7), "");
  }
}

TEST(Map, TheLargestOfValuesWithANaNIsNaN) {
  const TensorSpec spec = TensorSpec::whole({45, 45}, DType::f32);
  Tensor x = random_tensor(spec, 1);
  for (Index i = 0; i < 44; ++i) x.values[x.place({i, i})] = kNaN;
  for (const Shape& kept : std::vector<Shape>{{45, 1}, {1, 45}, {1, 1}}) {
    const Call call{"map",
                    {},
                    {spec},
                    {TensorSpec::whole(kept, DType::f32)},
                    {spec.shape, {}, {{0, true, Combiner::max}}}};
    EXPECT_EQ(difference(run_call(call, {x})[0], plain_map(call, {x}, DType::f32)[0], 0), "");
  }
}

Call map_of(Fn fn, const Tensors& inputs, const Shape& shape) {
  Call call{.kernel = "map",
            .outputs = {TensorSpec::whole(shape, DType::f32)},
            .map = {shape, {{fn}}, {{length(inputs)}}}};
  for (int a = 0; a < length(inputs); ++a) {
    call.inputs.push_back(inputs[a].spec);
    call.map.steps[0].args.at(a) = a;
  }
  return call;
}

TEST(Map, FunctionsTreatSpecialValuesAsTheStandardLibraryDoes) {
  const std::vector<double> special{kNaN,     kInfinity, -kInfinity, 0,  -0.0, 1,      -1,
                                    0x1p-140, -0x1p-140, 88.5,       89, -200, 0x1p30, -0x1p30};
  for (int f = static_cast<int>(Fn::neg); f < kFnCount; ++f) {
    const auto fn = static_cast<Fn>(f);
    Tensors inputs;
    for (Shape shape{length(special)}; length(inputs) < arity(fn); shape.push_back(1)) {
      inputs.push_back({TensorSpec::whole(shape, DType::f32), special});
    }
    const Call call = map_of(fn, inputs, Shape(inputs.size(), length(special)));
    EXPECT_EQ(difference(run_call(call, inputs)[0], plain_map(call, inputs, DType::f32)[0], 1e-6),
              "")
        << to_string(fn);
  }
}

TEST(Map, FunctionsOfTwoTreatSpecialValuesAlikeOnEitherSide) {
  const Tensor strip{TensorSpec::whole({6}, DType::f32), {kNaN, kInfinity, -kInfinity, 0, 3, -1}};
  for (int f = static_cast<int>(Fn::add); f <= static_cast<int>(Fn::less); ++f) {
    for (const double value : strip.values) {
      for (const Shape& shape : {Shape{}, strip.spec.shape}) {
        const Tensors in{strip, filled(TensorSpec::whole(shape, DType::f32), value)};
        // The negation is in the accumulator, and is either argument.
        for (const MapStep& step :
             {MapStep{static_cast<Fn>(f), {2, 1}}, MapStep{static_cast<Fn>(f), {1, 2}}}) {
          const Call call{"map",
                          {},
                          {in[0].spec, in[1].spec},
                          {strip.spec},
                          {strip.spec.shape, {{Fn::neg, {0}}, step}, {{3}}}};
          EXPECT_EQ(difference(run_call(call, in)[0], plain_map(call, in, DType::f32)[0], 0), "")
              << to_string(step.fn) << " with " << value;
        }
      }
    }
  }
}

// Ranks may fuse different steps, and their replicas must keep the same bits.
TEST(Map, RoundsAProductBeforeItIsAdded) {
  const TensorSpec strip = TensorSpec::whole({700}, DType::f32);
  const Tensors in{random_tensor(strip, 1, -1, 1), random_tensor(strip, 2, -1, 1),
                   random_tensor(TensorSpec::whole({}, DType::f32), 3, 0.5, 1)};
  for (const Fn fn : {Fn::add, Fn::sub}) {
    for (const int side : {0, 1}) {
      const std::vector<MapStep> steps{{Fn::abs, {0}},
                                       {Fn::sqrt, {3}},
                                       {Fn::mul, {1 + side, 2 - side}},
                                       {fn, {4 + side, 5 - side}}};
      const Call call{"map", {}, {strip, strip, in[2].spec}, {strip}, {strip.shape, steps, {{6}}}};
      EXPECT_EQ(difference(run_call(call, in)[0], plain_map(call, in, DType::f32)[0], 0), "");
    }
  }
}

TEST(Map, RoundsToBf16AsItsTypeDoes) {
  const Tensor x{
      TensorSpec::whole({8}, DType::f32),
      {kNaN, -kInfinity, 0x1.01p0, 0x1.03p0, 0x1.0101p0, 0x1.fffffep127, 0x1.03p-126, 0}};
  const TensorSpec narrow = TensorSpec::whole({8}, DType::bf16);
  Tensor wanted{narrow, x.values};
  for (double& value : wanted.values) value = rounded(value, DType::bf16);
  const Call call{"map", {}, {x.spec}, {narrow}, {narrow.shape, {}, {{0}}}};
  EXPECT_EQ(difference(run_call(call, {x})[0], wanted, 0), "");
}

TEST(Map, PolynomialsAreGoodToAFewUlp) {
  Tensor x = random_tensor(TensorSpec::whole({20'000}, DType::f32), 1, -40, 6.4);
  double sign = 1;
  for (double& value : x.values) value = rounded((sign = -sign) * std::exp2(value), DType::f32);
  for (const Fn fn : {Fn::exp, Fn::expm1, Fn::log, Fn::log1p, Fn::tanh, Fn::sigmoid, Fn::gelu}) {
    const Tensor y = run_call(map_of(fn, {x}, x.spec.shape), {x})[0];
    double worst = 0;
    for (int i = 0; i < length(x.values); ++i) {
      const double exact = function_value(fn, x.values[i], 0, 0);
      if (!std::isfinite(exact) || (fn == Fn::gelu && x.values[i] < -2)) continue;
      worst = std::max(std::abs(y.values[i] / exact - 1) * 0x1p23, worst);
    }
    EXPECT_LE(worst, fn == Fn::gelu ? 6 : 3) << to_string(fn);
  }
}

TEST(Map, GeluAndItsSlopeAreCloseEverywhere) {
  const Tensor x = random_tensor(TensorSpec::whole({50'000}, DType::f32), 1, -9, 9);
  for (const Fn fn : {Fn::gelu, Fn::gelu_slope}) {
    const Call call = map_of(fn, {x}, x.spec.shape);
    EXPECT_EQ(difference(run_call(call, {x})[0], plain_map(call, {x}, DType::f64)[0], 2e-7), "")
        << to_string(fn);
  }
}

}  // namespace
}  // namespace weft::sweep
