#include "weft/io/grouping.hpp"

#include <algorithm>

#include "weft/io/permutation.hpp"

namespace weft::io {
namespace {

constexpr Index kPoolBatches = 64;

}  // namespace

Grouping::Grouping(Index samples, Index batch, std::uint64_t key, BucketsOf buckets_of)
    : samples_(samples), batch_(batch), key_(key), buckets_of_(std::move(buckets_of)) {}

Index Grouping::sample_at(Index position, Index epoch) const {
  const Index size = kPoolBatches * batch_;
  const std::pair key(epoch, position / size);
  const std::lock_guard lock(mutex_);
  if (!pools_.contains(key)) {
    // The loader reads a little ahead of the training loop.
    if (pools_.size() > 2) pools_.erase(pools_.begin());
    pools_[key] = arrange(key.second, epoch);
  }
  return pools_[key][position % size];
}

Shape Grouping::arrange(Index pool, Index epoch) const {
  const Index first = pool * kPoolBatches * batch_;
  const Index count = std::min(kPoolBatches * batch_, samples_ - first);
  std::vector<std::pair<Shape, Index>> sorted;
  sorted.reserve(count);
  for (Index i = 0; i < count; ++i) {
    const Index sample = permute(first + i, samples_, key_, epoch);
    sorted.emplace_back(buckets_of_(sample), sample);
  }
  std::ranges::stable_sort(sorted, {}, &std::pair<Shape, Index>::first);
  const Index batches = count / batch_;
  Shape order(count);
  for (Index i = 0; i < count; ++i) {
    const Index batch =
        i / batch_ < batches ? permute(i / batch_, batches, key_ + 1 + pool, epoch) : batches;
    order[i] = sorted[batch * batch_ + i % batch_].second;
  }
  return order;
}

}  // namespace weft::io
