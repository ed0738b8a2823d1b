// What the kernels promise beyond the values of small tensors.

#include "weft/kernels/kernel.hpp"

#include <gtest/gtest.h>

#include <atomic>
#include <cmath>
#include <cstdlib>
#include <new>

#include "ops/reference.hpp"
#include "weft/base/error.hpp"
#include "weft/kernels/device.hpp"
#include "weft/sweep/interpreter.hpp"

namespace {

std::atomic<std::size_t> allocations = 0;

}  // namespace

// A sanitizer's own version of this form would not go through the other.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  ++allocations;
  return std::malloc(bytes == 0 ? 1 : bytes);
}
void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

namespace weft::sweep {
namespace {

using kernels::Buffer;

TensorSpec f32(const Shape& shape) { return TensorSpec::whole(shape, DType::f32); }

Tensor expected_by(const Reference& reference, const Tensors& in, const TensorSpec& spec) {
  Tensor expected{spec};
  for_each_index(spec.shape,
                 [&](const Shape& at) { expected.values.push_back(reference(in, at)); });
  return expected;
}

double mean_of(const Tensor& x, const std::function<double(double)>& term) {
  double total = 0;
  for (const double value : x.values) total += term(value);
  return total / length(x.values);
}

Call dropout_of(const TensorSpec& spec) {
  return {"dropout", {{"p", 0.25}, {"name", std::string("drop")}}, {spec}, {spec}};
}

Call random_of(const std::string& distribution, const TensorSpec& spec) {
  return {"random",
          {{"distribution", distribution}, {"value", 2.0}, {"name", distribution}},
          {},
          {spec}};
}

TEST(Copy, TransposesLargeTensorsOfEveryElementSize) {
  const std::vector<std::pair<Shape, Shape>> transposes{
      {{70, 290}, {1, 0}},     {{2, 3, 700}, {0, 2, 1}}, {{2, 700, 3}, {0, 2, 1}},
      {{5, 7, 40}, {1, 0, 2}}, {{18, 3, 35}, {2, 1, 0}}, {{17'000}, {0}}};
  for (const DType dtype : {DType::bf16, DType::f32, DType::i64}) {
    for (const auto& [shape, order] : transposes) {
      const Tensor x = random_tensor(TensorSpec::whole(shape, dtype), 1, -1e9, 1e9);
      StridedCopy copy;
      for (const Index dim : order) {
        copy.shape.push_back(shape[dim]);
        copy.from_strides.push_back(x.spec.strides()[dim]);
      }
      copy.to_strides = dense_strides(copy.shape);
      const TensorSpec y = TensorSpec::whole(copy.shape, dtype);
      EXPECT_EQ(difference(run_call({"copy", {}, {x.spec}, {y}, {}, {copy}}, {x})[0],
                           expected_by(reference::transpose(order), {x}, y), 0),
                "");
    }
  }
}

TEST(Dropout, MasksOfLargeShardsAreThoseOfTheWhole) {
  for (const bool channels_last : {false, true}) {
    TensorSpec spec = f32({2, 37, 9, 31});
    spec.channels_last = channels_last;
    const Tensor x = random_tensor(spec, 1, 1, 2);
    const Tensor whole = run_call(dropout_of(spec), {x}, {{0, 0}})[0];
    EXPECT_EQ(difference(whole, expected_by(reference::dropout(0.25, "drop"), {x}, spec), 1e-6),
              "");
    EXPECT_NEAR(mean_of(whole, [](double y) { return y == 0 ? 1 : 0; }), 0.25, 0.01);

    const Box box{{{1, 2}, {1, 36}, {2, 9}, {0, 31}}};
    const Tensor part = part_of(x, box);
    EXPECT_EQ(run_call(dropout_of(part.spec), {part})[0].values, part_of(whole, box).values);
  }
}

TEST(Dropout, CountsElementsInSixtyFourBits) {
  TensorSpec spec{{1, 200}, DType::f32, false, {0, 0}, {8, Index{1} << 34}};
  const Tensor first = run_call(dropout_of(spec), {filled(spec, 1)})[0];
  spec.offset = {1, 0};
  EXPECT_NE(run_call(dropout_of(spec), {filled(spec, 1)})[0].values, first.values);
}

TEST(Random, ValuesHaveTheMomentsOfTheirDistribution) {
  const auto moment = [](const Tensor& x, int power) {
    return mean_of(x, [=](double value) { return std::pow(value / 2, power); });
  };
  const Tensor uniform = run_call(random_of("uniform", f32({50'000})), {})[0];
  EXPECT_NEAR(moment(uniform, 1), 0, 0.01);
  EXPECT_NEAR(moment(uniform, 2), 1.0 / 3, 0.01);
  const Tensor normal = run_call(random_of("normal", f32({50'000})), {})[0];
  EXPECT_NEAR(moment(normal, 1), 0, 0.02);
  EXPECT_NEAR(moment(normal, 2), 1, 0.03);
  EXPECT_NEAR(moment(normal, 4), 3, 0.2);
}

TEST(EmbeddingGrad, SumsACommonIdWithoutDrift) {
  const Tensor ids = filled(TensorSpec::whole({50'000}, DType::i32), 1);
  const Tensor dy = filled(f32({50'000, 1}), 0.1);
  const Tensor sums =
      run_call({"embedding_grad", {}, {ids.spec, dy.spec}, {f32({2, 1})}}, {ids, dy})[0];
  EXPECT_EQ(difference(sums, {sums.spec, {0, 5000}}, 1e-7), "");
}

TEST(EmbeddingGrad, CoversWideRows) {
  const Tensors in{random_tensor(TensorSpec::whole({4}, DType::i64), 1, 0, 2),
                   random_tensor(f32({4, 1100}), 2)};
  const TensorSpec table = f32({3, 1100});
  EXPECT_EQ(difference(run_call({"embedding_grad", {}, {in[0].spec, in[1].spec}, {table}}, in)[0],
                       expected_by(reference::embedding_grad, in, table), 1e-6),
            "");
}

TEST(Kernels, AllocateNothingWhenTheyRun) {
  const TensorSpec x = f32({4, 6, 8});
  const TensorSpec weight = f32({8});
  const TensorSpec statistic = f32({4, 6, 1});
  const TensorSpec ids = TensorSpec::whole({4, 6}, DType::i32);
  const std::vector<Call> calls{
      {"map", {}, {x, weight}, {x, statistic}, {x.shape, {{Fn::add, {0, 1}}}, {{2}, {2, true}}}},
      {"copy", {{"clear", true}}, {weight}, {x}, {}, {{0, {8}, 0, {1}, 0, {1}}}},
      {"iota", {}, {}, {weight}},
      random_of("normal", x),
      dropout_of(x),
      {"embedding", {}, {ids, f32({5, 8})}, {x}},
      {"embedding_grad", {}, {ids, x}, {f32({5, 8})}},
      {"norm", {{"eps", 1.0}}, {x, weight}, {x, statistic, statistic}},
      {"norm_grad", {}, {x, x, weight, statistic, statistic}, {x}},
      {"rope", {{"base", 10.0}}, {x}, {x}},
      {"shard_sum", {}, {x}, {x}}};
  constexpr std::size_t kBytes = 4096;
  const Buffer memory(16 * kBytes);
  kernels::fill_bytes(memory.data(), 0, memory.size());
  std::vector<void*> slots(16);
  for (std::size_t i = 0; i < slots.size(); ++i) slots[i] = memory.data() + i * kBytes;

  for (const Call& call : calls) {
    const std::unique_ptr<kernels::Kernel> kernel = kernels::make_kernel(call);
    const Buffer workspace(kernel->workspace_bytes());
    const std::size_t before = allocations;
    kernel->run({std::span(slots).first(call.inputs.size()),
                 std::span(slots).last(call.outputs.size()), workspace.data()});
    kernels::fence();
    EXPECT_EQ(allocations - before, 0U) << call.kernel;
  }
}

TEST(Buffer, IsAlignedAtAnySize) {
  for (const std::size_t bytes : {1U, 100U, 5'000'001U}) {
    const Buffer buffer(bytes);
    EXPECT_EQ(buffer.size(), bytes);
    EXPECT_EQ(reinterpret_cast<std::uintptr_t>(buffer.data()) % 64, 0U);
  }
}

TEST(Buffer, ThrowsIfThereIsNotEnoughMemory) { EXPECT_THROW(Buffer(std::size_t{1} << 60U), Error); }

}  // namespace
}  // namespace weft::sweep
