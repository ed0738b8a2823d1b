#include <cmath>

#include "library/arrays.hpp"

namespace weft::api::test {
namespace {

using testing::Contains;
using testing::HasSubstr;
using testing::IsEmpty;

double load(const Shard& shard, Index i) {
  return shard.dtype == DType::f64 ? shard.as<double>()[i] : shard.as<float>()[i];
}

// A kernel from the value of each element of the result.
auto elements(const std::function<double(const Launch&, Index)>& value) {
  return [value](const Launch& launch) {
    const Shard& y = launch.result;
    for (Index i = 0; i < y.size(); ++i) {
      if (y.dtype == DType::f64) y.as<double>()[i] = value(launch, i);
      if (y.dtype == DType::f32) y.as<float>()[i] = static_cast<float>(value(launch, i));
    }
  };
}

auto always(const std::string& rule) {
  return [rule](const Signature&) { return rule; };
}

Shape like_first(const Signature& op) { return op.operands[0]; }

// Its derivative is made of built-in layers.
Op squash() {
  return {.name = "squash",
          .shape = like_first,
          .rule = always("... -> ..."),
          .derivative =
              [](const Backward& d) {
                return std::vector{d.gradient * (d.result * d.result * -1 + 1)};
              },
          .kernel = elements([](const Launch& launch, Index i) {
            return std::tanh(load(launch.operands[0], i));
          })};
}

// x w^T, with a reduced factor. The passes know kernels whose names start like this one's.
Op product() {
  return {.name = "convex_product",
          .operands = 2,
          .shape =
              [](const Signature& op) { return Shape{op.operands[0].at(0), op.operands[1].at(0)}; },
          .rule = always("m k, n k -> m n"),
          .derivative =
              [](const Backward& d) {
                const Value turned = apply("transpose", {d.operands[1]}, {{"order", Shape{1, 0}}});
                return std::vector{
                    apply("convex_product", {d.gradient, turned}),
                    apply("matmul", {d.gradient, d.operands[0]}, {{"transpose_a", true}})};
              },
          .kernel = elements([](const Launch& launch, Index i) {
            const Index depth = launch.operands[0].shape[1];
            const Index width = launch.result.shape[1];
            double sum = 0;
            for (Index k = 0; k < depth; ++k) {
              sum += load(launch.operands[0], i / width * depth + k) *
                     load(launch.operands[1], i % width * depth + k);
            }
            return sum;
          }),
          .flops =
              [](const Signature& op) {
                return static_cast<double>(2 * op.operands[0][0] * op.operands[0][1] *
                                           op.operands[1][0]);
              }};
}

// Column j of the result is column j + by of the operand, or 0. It needs a halo.
Op shift() {
  const auto by = [](const Attributes& attributes) { return std::get<Index>(attributes.at("by")); };
  return {.name = "shift",
          .attributes = {{"by", 0}},
          .required = {"by"},
          .shape = like_first,
          .rule =
              [by](const Signature& op) {
                return "b j~" + std::to_string(std::abs(by(op.attributes))) + " -> b j";
              },
          .derivative =
              [by](const Backward& d) {
                return std::vector{apply("shift", {d.gradient}, {{"by", -by(d.attributes)}})};
              },
          .kernel = elements([by](const Launch& launch, Index i) {
            const Shard& x = launch.operands[0];
            const Shard& y = launch.result;
            const Index j = y.offset[1] + i % y.shape[1] + by(launch.attributes) - x.offset[1];
            return j < 0 || j >= x.shape[1] ? 0 : load(x, i / y.shape[1] * x.shape[1] + j);
          })};
}

Ops own_ops() { return {squash(), product(), shift()}; }

constexpr char kOwn[] = R"(
inputs:
  x: {shape: [batch, 6], dtype: f32}
model:
  - {op: linear, name: up, features: 9}
  - {op: squash, name: act}
  - {op: shift, name: moved, by: 2}
  - {op: param, name: w, shape: [6, 9], init: {normal: 0.5}}
  - {op: convex_product, name: out, in: [moved, w]}
  - {op: mse, name: loss, in: [out, x]}
data: {batch: 7}
train: {steps: 3, precision: f64, optimizer: {kind: sgd, lr: 0.2}}
)";

constexpr char kBuiltIn[] = R"([
  {op: linear, name: up, features: 9},
  {op: tanh, name: act},
  {op: slice, name: kept, dim: 1, start: 2},
  {op: constant, name: zeros, shape: [batch, 2], value: 0},
  {op: concat, name: moved, in: [kept, zeros], dim: 1},
  {op: param, name: w, shape: [6, 9], init: {normal: 0.5}},
  {op: matmul, name: out, in: [moved, w], transpose_b: true},
  {op: mse, name: loss, in: [out, x]}])";

void expect_same_training(const Deck& own, const Deck& built_in, double tolerance = 1e-12) {
  Model model(own, MPI_COMM_WORLD);
  Model serial(built_in, MPI_COMM_SELF);
  for (int step = 0; step < 3; ++step) {
    const Whole<double> x = numbers({7, 6}, step);
    expect_near(model.step({{{"x", x.share(0)}}}), serial.step({{{"x", x.all()}}}), tolerance);
  }
}

TEST(OwnOps, R20ReplaceBuiltInOnesInAnyLayout) {
  for (const char* layout :
       {"{mesh: {dp: 4}, data: dp}",
        "{mesh: {mp: 4}, shard: {act: [_, mp], moved: [_, mp], w: [_, mp]}}",
        "{mesh: {dp: 2, mp: 2}, data: dp, shard: {up.weight: [mp], w: [mp]}, zero: {stage: 3}}",
        "{mesh: {dp: 4}, data: dp, micro_batches: 3, recompute: [act, moved]}",
        "{mesh: {pp: 2, dp: 2}, data: dp, pipeline: {axis: pp, cuts: [moved]}, micro_batches: 2}",
        "auto", "{search: true, mesh: {mp: 4}, shard: {moved: [_, mp]}}"}) {
    SCOPED_TRACE(layout);
    expect_same_training(Deck::parse(kOwn, own_ops()).set("parallel", layout),
                         Deck::parse(kOwn).set("model", kBuiltIn));
  }
}

TEST(OwnOps, WorkInBlocksUnderConditionsAndTwiceDifferentiated) {
  const auto deck = [](const std::string& op) {
    return Deck::parse(kOwn, own_ops())
        .set("blocks={odd: [{op: linear, features: 6}, {op: " + op + "}]}")
        .set(
            R"(model=[{op: sum, name: total, dims: 1}, {op: greater, name: positive, in: [total, 0]},
          {op: if, name: some, in: x, condition: positive, then: odd}, {block: odd, name: all, in: x},
          {op: grad, name: slope, in: [all, x]}, {op: mse, name: loss, in: [slope, some]}])");
  };
  expect_same_training(deck("squash").set("parallel={mesh: {dp: 4}, data: dp}"), deck("tanh"));
}

// It picks one element of each row, which therefore stays whole.
TEST(OwnOps, TakeIntegersAndRaggedOperands) {
  const Op pick{.name = "pick",
                .operands = 2,
                .shape = [](const Signature& op) { return op.operands[1]; },
                .rule = always("... _, ... -> ..."),
                .kernel = elements([](const Launch& launch, Index i) {
                  const Shard& rows = launch.operands[0];
                  return load(rows, i * rows.shape.back() + launch.operands[1].as<Index>()[i]);
                })};
  Deck deck({pick, shift()});
  deck.input("x", {4, 5})
      .input("at", {4}, DType::i64)
      .layer("pick", "y", {"x", "at"})
      .set("inputs.x.ragged", true)
      .set("inputs.at.ragged", true)
      .set("data.batch", 3)
      .set("parallel.mesh={a: 2, b: 2}")
      .pin("x", {"_", "a", "b"});
  const Whole<double> x = numbers({3, 4, 5}, 0);
  const Whole<Index> at = integers({3, 4}, 5);
  const Whole<Index> lengths{{3}, {4, 1, 2}};
  Whole<double> expected = numbers({3, 4}, 1);
  Whole<double> y = expected;
  for (Index i = 0; i < 12; ++i)
    expected.values[i] = i % 4 < lengths.values[i / 4] ? x.values[i * 5 + at.values[i]] : 0;
  Model(deck, MPI_COMM_WORLD)
      .predict({{{"x", x.share(2)}, {"at", at.share(1)}, {"time:lengths", lengths.share(0)}}},
               {{"y", y.into()}});
  expect_near(y, expected, 0);

  deck.layer("shift", "moved", {}, {{"by", 1}});
  EXPECT_THAT(refusal([&] { Model(deck, MPI_COMM_WORLD); }),
              HasSubstr("cannot keep its padding apart"));
}

TEST(OwnOps, NeedNotBeDefinedOnPadding) {
  const Op logarithm{.name = "logarithm",
                     .shape = like_first,
                     .rule = always("... -> ..."),
                     .kernel = elements([](const Launch& launch, Index i) {
                       return std::log(load(launch.operands[0], i));
                     })};
  const Whole<double> x{{2, 2, 1}, {2, 0, 3, 4}};
  const Whole<Index> lengths{{2}, {1, 2}};
  const auto step = [&](const std::string& op) {
    const Deck deck = Deck::parse(
        "inputs: {x: {shape: [batch, 2, 1], ragged: true}}\nmodel: [{op: " + op +
            "}, {op: linear, name: y, features: 2}, {op: mse, name: loss, in: [y, 1]}]\n"
            "data: {batch: 2}\ntrain: {steps: 1, precision: f64}\nparallel: {data: dp}\n",
        {logarithm});
    return Model(deck, MPI_COMM_WORLD)
        .step({{{"x", x.share(0)}, {"time:lengths", lengths.share(0)}}});
  };
  expect_near(step("logarithm"), step("log"));
}

TEST(OwnOps, GetF32UnderMixedPrecision) {
  const auto deck = [](const std::string& op) {
    return Deck::parse(kOwn, own_ops())
        .set("train.precision", "bf16")
        .set("model=[{op: linear, features: 9}, {op: " + op +
             R"(}, {op: linear, name: out, features: 6},
          {op: mse, name: loss, in: [out, x]}])");
  };
  expect_same_training(deck("squash").set("parallel={mesh: {dp: 4}, data: dp}"), deck("tanh"),
                       0x1p-8);
}

TEST(OwnOps, OfOneNameDifferBetweenModels) {
  Op twice = squash();
  twice.kernel =
      elements([](const Launch& launch, Index i) { return 2 * load(launch.operands[0], i); });
  const auto model_with = [](const Op& op) {
    return Model(Deck({op}).input("x", {}).layer("squash", "y"), MPI_COMM_SELF);
  };
  std::array models{model_with(squash()), model_with(twice)};
  const float x = 0.5;
  std::array<float, 2> y{};
  for (const int m : {0, 1})
    models[m].predict({{{"x", input(&x, {1})}}}, {{"y", output(&y[m], {1})}});
  EXPECT_FLOAT_EQ(y[0], std::tanh(x));
  EXPECT_EQ(y[1], 1);
}

TEST(OwnOps, AKernelThatThrowsOnOneRankStrandsNoOther) {
  bool fails = rank() == 2;
  Ops ops = own_ops();
  ops[0].kernel = [&](const Launch& launch) {
    if (std::exchange(fails, false)) throw std::runtime_error("too hot");
    squash().kernel(launch);
  };
  Model model(Deck::parse(kOwn, ops).set("parallel={mesh: {dp: 4}, data: dp}"), MPI_COMM_WORLD);
  const Whole<double> x = numbers({7, 6}, 0);
  EXPECT_THAT([&] { model.step({{{"x", x.share(0)}}}); },
              testing::ThrowsMessage<comm::AgreedError>(
                  "rank 2: the kernel of op 'squash' failed: too hot"));
  Model serial(Deck::parse(kOwn, own_ops()), MPI_COMM_SELF);
  expect_near(model.step({{{"x", x.share(0)}}}), serial.step({{{"x", x.all()}}}));
}

TEST(OwnOps, AKernelThatThrowsIsNotHiddenByALaterOne) {
  bool fails = rank() == 2;
  Ops ops = own_ops();
  // This one turns NaN into 0.
  ops[0].kernel = elements(
      [](const Launch& launch, Index i) { return std::fmax(load(launch.operands[0], i), 0); });
  ops[2].kernel = [&](const Launch& launch) {
    if (std::exchange(fails, false)) throw std::runtime_error("too hot");
    shift().kernel(launch);
  };
  Deck deck = Deck::parse(kOwn, ops).set("model", R"([
    {op: shift, by: 2},
    {op: squash},
    {op: linear, name: out, features: 6},
    {op: mse, name: loss, in: [out, x]}])");
  Model model(Deck(deck).set("parallel={mesh: {dp: 4}, data: dp}"), MPI_COMM_WORLD);
  const Whole<double> x = numbers({7, 6}, 0);
  EXPECT_THROW(model.step({{{"x", x.share(0)}}}), comm::AgreedError);
  EXPECT_EQ(model.steps(), 0);
  Model serial(deck, MPI_COMM_SELF);
  expect_near(model.step({{{"x", x.share(0)}}}), serial.step({{{"x", x.all()}}}));
}

TEST(OwnOps, AKernelThatThrowsBesideTheLossLeavesAWholeStepThatIsCounted) {
  bool fails = rank() == 2;
  Ops ops = own_ops();
  ops[0].kernel = [&](const Launch& launch) {
    if (std::exchange(fails, false)) throw std::runtime_error("too hot");
    squash().kernel(launch);
  };
  Deck deck = Deck::parse(kOwn, ops).set("model", R"([
    {op: linear, name: out, features: 6},
    {op: squash, name: shown},
    {op: mse, name: loss, in: [out, x]}])");
  Model model(Deck(deck).set("parallel={mesh: {dp: 4}, data: dp}"), MPI_COMM_WORLD);
  const Whole<double> x = numbers({7, 6}, 0);
  Whole<double> shown = x;
  EXPECT_THROW(model.step({{{"x", x.share(0)}}}, {{"shown", shown.into()}}), comm::AgreedError);
  EXPECT_EQ(model.steps(), 1);
  Model serial(deck, MPI_COMM_SELF);
  serial.step({{{"x", x.all()}}});
  expect_near(model.step({{{"x", x.share(0)}}}), serial.step({{{"x", x.all()}}}));
}

// Why the model is refused once its `shift` has been changed.
std::string refusal_of(const std::function<void(Op&)>& change, const char* edit = "train.seed=0") {
  Ops ops = own_ops();
  change(ops[2]);
  return refusal([&] { Model(Deck::parse(kOwn, ops).set(edit), MPI_COMM_SELF); });
}

TEST(OwnOps, AreRefusedIfIncompleteOrMisused) {
  EXPECT_THAT(refusal_of([](Op& op) { op.name = "relu"; }), HasSubstr("name of a built-in layer"));
  EXPECT_THAT(refusal_of([](Op& op) { op.name = "squash"; }), HasSubstr("defined twice"));
  EXPECT_THAT(refusal_of([](Op& op) { op.rule = nullptr; }), HasSubstr("needs a shape, a rule"));
  EXPECT_THAT(refusal_of([](Op& op) { op.attributes["in"] = 1; }), HasSubstr("named 'in'"));
  EXPECT_THAT(
      refusal_of([](Op& op) { op.shape = [](const Signature&) -> Shape { throw Error("no"); }; }),
      HasSubstr("model:7:5: layer 'moved' (shift): no"));
  EXPECT_THAT(refusal_of([](Op&) {}, "model.moved.by=null"), HasSubstr("needs 'by'"));
  EXPECT_THAT(refusal_of([](Op&) {}, "model.moved.by=0.5"), HasSubstr("integer"));
  EXPECT_THAT(refusal_of([](Op&) {}, "model.moved.op=shif"), HasSubstr("did you mean 'shift'"));

  for (const auto& [rule, problem] : {std::pair{"b j", "no '->'"},
                                      {"b j, -> b j", "describes 2 operands"},
                                      {"b -> b j", "'b' does not fit shape [7, 9]"},
                                      {"b j -> j b", "'j' has the extents 9 and 7"},
                                      {"b j -> b j~1", "the result has a halo"},
                                      {"b j~1 -> b _", "never appears without a halo"},
                                      {"b j~x -> b j", "not a positive integer"},
                                      {"b (j) -> b j", "not the name of a factor"},
                                      {"b ... -> ...", "stands for 1 dims and for 2"}}) {
    const std::string text = rule;
    EXPECT_THAT(refusal_of([&](Op& op) { op.rule = always(text); }), HasSubstr(problem));
  }
}

TEST(OwnOps, NeverGetAGradientOfZeroByDefault) {
  const auto giving = [](const decltype(Op::derivative)& derivative) {
    return refusal_of([&](Op& op) { op.derivative = derivative; });
  };
  using Values = std::vector<Value>;
  EXPECT_THAT(giving(nullptr), HasSubstr("op 'shift' has no derivative"));
  EXPECT_THAT(giving([](const Backward&) { return Values{}; }), HasSubstr("0 gradients for 1"));
  EXPECT_THAT(giving([](const Backward&) { return Values(1); }),
              HasSubstr("no gradient for operand 0"));
  EXPECT_THAT(giving([](const Backward& d) { return Values{apply("sum", {d.gradient})}; }),
              HasSubstr("gives f64[] for operand 0"));
  EXPECT_THAT(giving([](const Backward& d) { return Values{apply("dropout", {d.gradient})}; }),
              HasSubstr("nor a layer without state"));
  EXPECT_THAT(
      giving([](const Backward& d) { return Values{apply("sum", {d.gradient}, {{"dim", 1}})}; }),
      HasSubstr("did you mean 'dims'"));
}

TEST(OpCheck, PassesSoundOps) {
  EXPECT_THAT(check(own_ops(), {"squash", {{{2, 3, 4}}}}), IsEmpty());
  EXPECT_THAT(check(own_ops(), {"convex_product", {{{3, 5}}, {{4, 5}}}}), IsEmpty());
  EXPECT_THAT(check(own_ops(), {"shift", {{{3, 7}}}, {{"by", -2}}}), IsEmpty());
}

TEST(OpCheck, FindsEachKindOfFault) {
  const auto faults = [](const std::function<void(Op&)>& change) {
    Op op = shift();
    change(op);
    return check({op}, {"shift", {{{3, 7}}}, {{"by", 1}}});
  };
  EXPECT_THAT(faults([](Op& op) { op.rule = always("b j -> b j"); }),
              Contains(HasSubstr("split on factor 1, differs from the whole")));
  EXPECT_THAT(faults([](Op& op) {
                op.derivative = [](const Backward& d) { return std::vector{d.gradient}; };
              }),
              Contains(HasSubstr("finite differences")));
  EXPECT_THAT(faults([](Op& op) { op.kernel = [](const Launch&) {}; }),
              Contains(HasSubstr("not written")));
  EXPECT_THAT(faults([](Op& op) {
                op.kernel = [](const Launch& launch) { launch.result.as<double>()[0] = 0; };
              }),
              Contains(HasSubstr("another dtype")));
  EXPECT_THAT(faults([](Op& op) {
                op.kernel = [](const Launch& launch) {
                  launch.result.as<double>()[launch.result.size()] = 0;
                };
              }),
              Contains(HasSubstr("past the end")));
  EXPECT_THAT(check(own_ops(), {.op = "squash",
                                .operands = {{{4}}},
                                .reference = [](const auto& operands) { return operands[0]; }}),
              Contains(HasSubstr("differs from the reference")));
}

}  // namespace
}  // namespace weft::api::test
