// A step allocates nothing. This program replaces operator new to count.

#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>

#include "models.hpp"
#include "support/trial.hpp"
#include "weft/kernels/device.hpp"

namespace {

std::atomic<std::size_t> calls{0};
std::atomic<std::size_t> largest{0};

void* allocate(std::size_t size, std::size_t alignment) {
  ++calls;
  if (size > largest) largest = size;
  void* memory = std::aligned_alloc(alignment, (size / alignment + 1) * alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

}  // namespace

void* operator new(std::size_t size) { return allocate(size, alignof(std::max_align_t)); }
// A sanitizer's own version of this form would not go through the other.
void* operator new(std::size_t size, const std::nothrow_t& /*tag*/) noexcept {
  return allocate(size, alignof(std::max_align_t));
}
void* operator new(std::size_t size, std::align_val_t alignment) {
  return allocate(size, static_cast<std::size_t>(alignment));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::align_val_t /*alignment*/) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*size*/, std::align_val_t /*alignment*/) noexcept {
  std::free(memory);
}

namespace weft::test {
namespace {

struct Usage {
  std::size_t calls = 0;
  std::size_t largest = 0;
};

// This rank's, in the last of two steps.
Usage usage(Trial trial, const std::string& precision) {
  Usage used;
  trial.overrides.push_back("train.precision=" + precision);
  trial.around_step = [&](const std::function<void()>& step) {
    calls = 0;
    largest = 0;
    step();
    used = {calls, largest};
  };
  run(trial);
  return used;
}

std::vector<Trial> trials() {
  return {
      {model("layers"), 1},
      {model("text"), 1},
      {model("tagger"), 1},
      {model("speech"), 1},
      {model("bags"), 2, on_mesh("dp: 2")},
      {model("control"), 2, on_mesh("dp: 2")},
      {model("cnn"), 4, on_mesh("dp: 4", "", "gradients: {hierarchical: true}, ranks_per_node: 2")},
      {model("unet"), 4, on_mesh("dp: 2, p: 2", "x: [dp, _, p]", "zero: {axis: dp, stage: 3}")},
      {model("llama"), 2, "{mesh: {sp: 2}, shard: {tokens: [_, sp]}}"},
      {model("gpt"),
       4,
       on_mesh("pp: 2, dp: 1, mp: 2", kSequencePins,
               "pipeline: {axis: pp}, micro_batches: 2, recompute: [h.*]"),
       {"vars={width: 48, heads: 2, hidden: 96, layers: 2, context: 32, vocabulary: 50, "
        "dropout: 0.1}",
        "train.optimizer={kind: adamw, lr: 1e-3}", "train.clip_norm=1"}}};
}

TEST(Allocations, AreCounted) {
  calls = 0;
  const std::vector<char> bytes(100);
  EXPECT_EQ(calls, 1U);
}

// In f64 every kernel is Weft's own.
TEST(Allocations, NoneInAStep) {
  for (const Trial& trial : trials()) EXPECT_EQ(usage(trial, "f64").calls, 0U) << trial.parallel;
}

TEST(Allocations, NoneInAProfiledStep) {
  Trial trial = trials().back();
  trial.overrides.emplace_back("output.profile=true");
  EXPECT_EQ(usage(trial, "f64").calls, 0U);
}

// oneDNN builds a small table of arguments for each call, and version 3 a convolution's context.
TEST(Allocations, OnlySmallOnesInsideOneDnn) {
  const bool old = kernels::describe_device().find("oneDNN 2.") != std::string::npos;
  for (const Trial& trial : trials()) {
    EXPECT_LE(usage(trial, "f32").largest, old ? 1024U : 2048U) << trial.parallel;
  }
}

}  // namespace
}  // namespace weft::test
