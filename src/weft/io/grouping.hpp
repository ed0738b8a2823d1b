#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <mutex>

#include "weft/base/shape.hpp"

namespace weft::io {

// A shuffled order in which the samples of a batch are mostly of one bucket. An epoch's permutation
// is cut into pools of 64 batches. Each pool is sorted by bucket, and its whole batches are
// shuffled. Resumed runs rely on this never changing. Any thread may ask.
class Grouping {
 public:
  using BucketsOf = std::function<Shape(Index sample)>;

  Grouping(Index samples, Index batch, std::uint64_t key, BucketsOf buckets_of);

  Index sample_at(Index position, Index epoch) const;

 private:
  Shape arrange(Index pool, Index epoch) const;

  Index samples_;
  Index batch_;
  std::uint64_t key_;
  BucketsOf buckets_of_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<Index, Index>, Shape> pools_;  // the latest, by epoch and number
};

}  // namespace weft::io
