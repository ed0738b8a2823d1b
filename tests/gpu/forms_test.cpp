// The paths of the GPU's kernels that the sweep's small tensors do not reach.

#include <gtest/gtest.h>

#include <cstring>
#include <random>

#include "weft/kernels/gpu/nest.hpp"
#include "weft/kernels/gpu/parts.hpp"
#include "weft/kernels/stream.hpp"
#include "weft/sweep/interpreter.hpp"

namespace weft::sweep {
namespace {

using kernels::Buffer;
using kernels::Stream;

TensorSpec f32(const Shape& shape) { return TensorSpec::whole(shape, DType::f32); }

template <class T>
Buffer on_device(const std::vector<T>& values) {
  Buffer buffer(values.size() * sizeof(T));
  kernels::copy_to_device(buffer.data(), values.data(), buffer.size());
  return buffer;
}

template <class T>
std::vector<T> on_host(const Buffer& buffer) {
  std::vector<T> values(buffer.size() / sizeof(T));
  kernels::copy_to_host(values.data(), buffer.data(), buffer.size());
  return values;
}

TEST(Divisor, AgreesWithDivisionOnBothSidesOfItsLimit) {
  std::mt19937_64 random(1);
  Shape numbers;
  for (int bits = 1; bits < 40; ++bits) {
    const Index power = Index{1} << bits;
    numbers.insert(numbers.end(), {power - 1, power, power + 1});
    for (int i = 0; i < 5; ++i) numbers.push_back(1 + static_cast<Index>(random() % power));
  }
  for (const Index d : numbers) {
    const kernels::gpu::Divisor divisor(d);
    for (const Index number : numbers) {
      for (const Index n : {number - 1, number / d * d, std::max<Index>(0, number / d * d - 1)}) {
        Index quotient = n;
        ASSERT_EQ(divisor.peel(quotient), n % d) << n << " / " << d;
        ASSERT_EQ(quotient, n / d) << n << " / " << d;
      }
    }
  }
}

// The terms are small integers, so every order of summation is exact.
TEST(Reductions, AreExactInOneTeamOrInParts) {
  const std::vector<std::pair<Shape, Shape>> cases{
      {{3, 40'001}, {3, 1}},          {{900, 131}, {1, 131}},    {{20'000, 3}, {1, 3}},
      {{700, 130}, {700, 1}},         {{37, 5, 600}, {1, 5, 1}}, {{6, 300, 50}, {6, 1, 50}},
      {{90, 2, 70, 9}, {1, 2, 1, 9}}, {{150'000}, {1}}};
  for (const auto& [shape, kept] : cases) {
    Tensor x = random_tensor(TensorSpec::whole(shape, DType::i32), 1, -50, 50);
    x.spec.dtype = DType::f32;
    Tensor sums = filled(f32(kept), 0);
    Tensor largest = filled(f32(kept), -50);
    Index place = 0;
    for_each_index(shape, [&](const Shape& at) {
      const Index to = sums.place(at);
      sums.values[to] += x.values[place];
      largest.values[to] = std::max(largest.values[to], x.values[place++]);
    });
    const Call call{"map",
                    {},
                    {x.spec},
                    {sums.spec, largest.spec},
                    {shape, {}, {{0, true}, {0, true, Combiner::max}}}};
    const Tensors results = run_call(call, {x});
    EXPECT_EQ(difference(results[0], sums, 0), "") << to_string(shape);
    EXPECT_EQ(difference(results[1], largest, 0), "") << to_string(shape);
  }
}

TEST(Map, HoldsAsManyLiveValuesAsFusionAllows) {
  constexpr int kInputs = 15;
  constexpr int kProducts = 17;
  for (const DType dtype : {DType::f32, DType::f64}) {
    const TensorSpec spec = TensorSpec::whole({1500}, dtype);
    Tensors inputs;
    for (int i = 0; i < kInputs; ++i) {
      inputs.push_back(random_tensor(TensorSpec::whole({1500}, DType::i32), i, -9, 9));
      inputs.back().spec = spec;
    }
    Call call{"map", {}, std::vector(kInputs, spec), {spec}, {spec.shape}};
    Tensor expected = filled(spec, 0);
    for (int p = 0; p < kProducts; ++p) {
      call.map.steps.push_back({Fn::mul, {p % kInputs, (p + 1) % kInputs}});
      for (int i = 0; i < 1500; ++i) {
        expected.values[i] += inputs[p % kInputs].values[i] * inputs[(p + 1) % kInputs].values[i];
      }
    }
    // Only now is each of the inputs and products read for the last time.
    for (int v = kInputs + kProducts - 2; v >= 0; --v) {
      call.map.steps.push_back({Fn::add, {kInputs + length(call.map.steps) - 1, v}});
      for (int i = 0; v < kInputs && i < 1500; ++i) expected.values[i] += inputs[v].values[i];
    }
    call.map.outputs = {{kInputs + length(call.map.steps) - 1}};
    EXPECT_EQ(difference(run_call(call, inputs)[0], expected, 0), "");
  }
}

TEST(EmbeddingGrad, SortsManyIdsOfWhichSomeAreOutsideTheShard) {
  for (const Index count : {63, 64, 65, 129, 1000, 4097}) {
    const Tensor ids = random_tensor(TensorSpec::whole({count}, DType::i64), count, 0, 60);
    const Tensor dy = random_tensor(f32({count, 3}), 2);
    Tensor expected = filled({{40, 3}, DType::f32, false, {10, 0}, {60, 3}}, 0);
    for (Index at = 0; at < 3 * count; ++at) {
      const Index row = static_cast<Index>(ids.values[at / 3]) - 10;
      if (row >= 0 && row < 40) expected.values[3 * row + at % 3] += dy.values[at];
    }
    const Call call{"embedding_grad", {}, {ids.spec, dy.spec}, {expected.spec}};
    EXPECT_EQ(difference(run_call(call, {ids, dy})[0], expected, 1e-7), "") << count;
  }
}

TEST(BlockCopy, RoundsToBf16InEachOfItsForms) {
  constexpr Index kRows = 44;
  constexpr Index kColumns = 36;
  const Tensor x = random_tensor(f32({kRows, kColumns}), 1);
  const Buffer from = on_device(std::vector<float>(x.values.begin(), x.values.end()));
  const std::vector<StridedCopy> copies{{0, {kRows, 32}, 4, {kColumns, 1}, 0, {32, 1}},
                                        {0, {kRows, 33}, 1, {kColumns, 1}, 0, {33, 1}},
                                        {0, {kColumns, kRows}, 0, {1, kColumns}, 0, {kRows, 1}}};
  for (const StridedCopy& copy : copies) {
    const Buffer to(volume(copy.shape) * sizeof(BFloat16));
    void* const pointers[] = {from.data(), to.data()};
    kernels::gpu::make_block_copy(copy, DType::f32, DType::bf16)
        ->run({std::span(pointers).first(1), std::span(pointers).last(1)});
    const std::vector<BFloat16> result = on_host<BFloat16>(to);
    for_each_index(copy.shape, [&](const Shape& at) {
      const Index source = copy.from + at[0] * copy.from_strides[0] + at[1] * copy.from_strides[1];
      ASSERT_EQ(static_cast<float>(result[at[0] * copy.shape[1] + at[1]]),
                rounded(x.values[source], DType::bf16));
    });
  }
}

TEST(Recording, DrawsTheMasksOfTheStepThatItIsReplayedFor) {
  const TensorSpec q = f32({1, 16, 1, 1, 8});
  const TensorSpec k = f32({1, 16, 1, 8});
  const Attrs attrs{{"p", 0.5}, {"name", std::string("drop")}};
  const Tensor x = random_tensor(q, 1);
  const Buffer input = on_device(std::vector<float>(x.values.begin(), x.values.end()));
  for (const Call& call : {Call{"dropout", attrs, {q}, {q}},
                           Call{"attention", attrs, {q, k, k}, {q, f32({1, 1, 1, 16})}}}) {
    const std::unique_ptr<kernels::Kernel> kernel = kernels::make_kernel(call);
    const Buffer y(input.size());
    const Buffer lse(input.size());
    const Buffer workspace(kernel->workspace_bytes());
    const std::vector<void*> inputs(call.inputs.size(), input.data());
    void* const outputs[] = {y.data(), lse.data()};
    const auto launch = [&](std::uint64_t step, const std::uint64_t* replayed_step) {
      kernel->run({inputs, outputs, workspace.data(), kSeed, step, replayed_step});
    };
    std::vector<std::vector<float>> direct;
    for (const std::uint64_t step : {0, 1, 2}) {
      launch(step, nullptr);
      direct.push_back(on_host<float>(y));
    }
    ASSERT_NE(direct[1], direct[2]);
    kernels::Recording recording([&](const std::uint64_t* step) { launch(0, step); });
    for (const std::uint64_t step : {1, 2}) {
      recording.replay(step);
      EXPECT_EQ(on_host<float>(y), direct[step]) << call.kernel;
    }
  }
}

TEST(Streams, EventsOrderCopiesAcrossThem) {
  constexpr std::size_t kBytes = std::size_t{1} << 22U;
  const kernels::PinnedBuffer sent(kBytes);
  const kernels::PinnedBuffer received(kBytes);
  const Buffer device(kBytes);
  std::memset(sent.data(), 7, kBytes);
  const Stream side = Stream::create();
  const kernels::Event arrived;
  const kernels::Event returned;
  EXPECT_TRUE(returned.reached());

  side.copy(device.data(), sent.data(), kBytes);
  side.record(arrived);
  Stream::compute().wait(arrived);
  Stream::compute().fill(device.data(), 9, kBytes / 2);
  Stream::compute().copy(received.data(), device.data(), kBytes);
  Stream::compute().record(returned);
  returned.wait();
  EXPECT_TRUE(arrived.reached());
  std::memset(sent.data(), 9, kBytes / 2);
  EXPECT_EQ(std::memcmp(sent.data(), received.data(), kBytes), 0);
}

}  // namespace
}  // namespace weft::sweep
