#include "weft/kernels/loops.hpp"

#include <algorithm>
#include <numeric>

#include "weft/base/error.hpp"

namespace weft::kernels {

std::vector<Loop> nest_loops(const Shape& shape, const Shape& leader,
                             const std::vector<Shape>& strides) {
  std::vector<int> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(
      order, [&](int a, int b) { return leader[a] != leader[b] ? leader[a] > leader[b] : a < b; });

  std::vector<Loop> loops;
  for (const int dim : order) {
    if (shape[dim] == 1) continue;
    Loop loop{shape[dim], Shape(strides.size())};
    bool merges = !loops.empty();
    for (int t = 0; t < length(strides); ++t) {
      loop.strides[t] = strides[t][dim];
      merges = merges && loops.back().strides[t] == loop.strides[t] * loop.extent;
    }
    if (merges) {
      loops.back() = {loops.back().extent * loop.extent, loop.strides};
    } else {
      loops.push_back(loop);
    }
  }
  require(length(loops) <= kMaxDims, "a kernel's tensors have at most kMaxDims dims");
  while (loops.size() < 2) loops.insert(loops.begin(), {1, Shape(strides.size(), 0)});
  return loops;
}

Shape broadcast_strides(const TensorSpec& tensor, const Shape& shape) {
  const int missing = length(shape) - length(tensor.shape);
  require(missing >= 0, "a tensor has no more dims than its map");
  const Shape own = tensor.strides();
  Shape strides(shape.size(), 0);
  for (int d = 0; d < length(own); ++d) {
    if (tensor.shape[d] == 1) continue;
    require(tensor.shape[d] == shape[missing + d], "a tensor broadcasts to the shape of its map");
    strides[missing + d] = own[d];
  }
  return strides;
}

Tiling::Tiling(const Shape& shape, const Array& lead, const Array& other, Index elements)
    : lead_(lead.first), other_(other.first) {
  std::vector<Loop> loops = nest_loops(shape, lead.strides, {lead.strides, other.strides});
  if (loops.back().strides[0] != 1) loops.push_back({1, {1, 1}});

  Index widest = elements;
  const auto last = loops.end() - 1;
  const auto adjacent =
      std::find_if(loops.begin(), last, [](const Loop& loop) { return loop.strides[1] == 1; });
  if (adjacent != last && last->strides[1] > 1) {
    std::rotate(adjacent, adjacent + 1, last);
    // Enough rows to use whole cache lines of the other array.
    const Index rows = std::clamp<Index>(elements / 256, 1, 64);
    widest = elements / std::clamp<Index>((last - 1)->extent, 1, rows);
  }

  depth_ = length(loops);
  const Index columns = std::clamp<Index>(last->extent, 1, widest);
  for (int d = 0; d < depth_; ++d) {
    const Loop& loop = loops[d];
    Index step = 1;
    if (d == depth_ - 1) step = columns;
    if (d == depth_ - 2) step = elements / columns;
    levels_[d] = {loop.extent, step, ceil_div(loop.extent, step), loop.strides[0], loop.strides[1]};
    count_ *= levels_[d].count;
  }
}

Tiling Tiling::of_shard(const TensorSpec& shard, Index elements) {
  require(
      shard.offset.size() == shard.shape.size() && shard.global_shape.size() == shard.shape.size(),
      "a shard knows its place in the global tensor");
  const Shape global = dense_strides(shard.global_shape);
  const Index first =
      std::inner_product(global.begin(), global.end(), shard.offset.begin(), Index{0});
  return {shard.shape, {first, global}, {0, shard.strides()}, elements};
}

}  // namespace weft::kernels
