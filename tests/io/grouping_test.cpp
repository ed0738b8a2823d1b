#include "weft/io/grouping.hpp"

#include <gtest/gtest.h>

#include <set>

namespace weft::io {
namespace {

TEST(Grouping, TakesEachSampleOnceInBatchesOfOneBucket) {
  constexpr Index kSamples = 1203;
  constexpr Index kBatch = 8;
  const Grouping grouping(kSamples, kBatch, 7, [](Index sample) { return Shape{sample % 4}; });
  std::vector<Shape> epochs(2);
  for (Index epoch = 0; epoch < 2; ++epoch) {
    Shape& order = epochs[epoch];
    for (Index i = 0; i < kSamples; ++i) order.push_back(grouping.sample_at(i, epoch));
    EXPECT_EQ(length(std::set<Index>(order.begin(), order.end())), kSamples);
    int mixed = 0;
    int changes = 0;
    for (Index first = 0; first + 2 * kBatch <= kSamples; first += kBatch) {
      mixed += order[first] % 4 != order[first + kBatch - 1] % 4 ? 1 : 0;
      changes += order[first] % 4 != order[first + kBatch] % 4 ? 1 : 0;
    }
    EXPECT_LE(mixed, 9) << "three pools, each with three borders between buckets";
    EXPECT_GT(changes, 80) << "of 149; the batches are shuffled";
  }
  EXPECT_NE(epochs[0], epochs[1]);
  EXPECT_EQ(grouping.sample_at(5, 0), epochs[0][5]);
}

}  // namespace
}  // namespace weft::io
