#pragma once

#include <string>
#include <vector>

#include "weft/sharding/mesh.hpp"

namespace weft {

// How one dim, or one factor, is spread along mesh axes. Axes of size 1 never appear.
struct Split {
  std::vector<int> axes;
  // One for each shard. They tile the dim in order, except in a halo, which an op may ask of an
  // operand and whose ranges may overlap or leave gaps.
  std::vector<Range> ranges;

  static Split whole(Index extent) { return {{}, {{0, extent}}}; }
  // Every shard cut evenly along one more axis.
  Split nested(int axis, const Mesh& mesh) const;
  // Whether the shards of this split tile those of one along the first of its axes.
  bool refines(const Split& coarse) const;
  bool operator==(const Split&) const = default;
};

struct Layout {
  int mesh = 0;  // in the job's list of meshes
  std::vector<Split> dims;
  std::vector<int> partial;  // ascending; the value is the combination of the parts along these
  Combiner combiner = Combiner::sum;

  static Layout whole(int mesh, const Shape& shape);
  Layout reduced() const { return {mesh, dims}; }
  bool splits(int axis) const;
  // The axes along which the ranks hold the same elements.
  std::vector<int> replicated_axes(const Mesh& on) const;
  Box box(const Mesh& on, int position) const;
  Index largest_shard() const;  // in elements
  bool operator==(const Layout&) const = default;
};

std::string to_string(const Layout& layout, const Mesh& mesh);  // "[dp, _] partial(mp)"

}  // namespace weft
