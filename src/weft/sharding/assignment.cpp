#include "weft/sharding/assignment.hpp"

#include <optional>

#include "weft/ir/op.hpp"
#include "weft/sharding/topology.hpp"

namespace weft {
namespace {

// A split's boundaries in the units of the dim's factor, if they fall on whole units.
std::optional<std::vector<Range>> in_factor_units(const Split& split, const DimRule& dim,
                                                  Index size) {
  if (!split.refines(Split::whole(size * dim.scale))) return std::nullopt;
  std::vector<Range> ranges;
  Index reached = 0;
  for (const Range& range : split.ranges) {
    if (range.size() % dim.scale != 0) return std::nullopt;
    ranges.push_back({reached, reached + range.size() / dim.scale});
    reached = ranges.back().hi;
  }
  return ranges;
}

}  // namespace

Assignment::Assignment(const Graph& graph, const Node& node, const std::vector<Mesh>& meshes)
    : meshes_(&meshes),
      mesh_(node.mesh),
      rule_(rule_of(graph, node)),
      closed_(rule_.factors.size(), false) {
  for (const ValueId v : node.inputs) shapes_.push_back(graph.type(v).shape);
  for (const ValueId v : node.outputs) shapes_.push_back(graph.type(v).shape);
  for (const Index size : rule_.factors) splits_.push_back(Split::whole(size));
}

Layout Assignment::layout(int slot) const {
  const Shape& shape = shapes_[slot];
  Layout layout = Layout::whole(mesh_, shape);
  for (int d = 0; d < length(shape); ++d) {
    const DimRule& dim = rule_.slot(slot)[d];
    if (dim.factor < 0 || splits_[dim.factor].axes.empty()) continue;
    layout.dims[d] = splits_[dim.factor];
    for (Range& range : layout.dims[d].ranges) range = dim.range(range, shape[d]);
  }
  return layout;
}

std::vector<int> Assignment::reduced_axes(int slot) const {
  std::vector<int> axes;
  for (int factor = 0; factor < length(splits_); ++factor) {
    if (dim_of(rule_.slot(slot), factor) >= 0) continue;
    axes.insert(axes.end(), splits_[factor].axes.begin(), splits_[factor].axes.end());
  }
  for (int axis = 0; rule_.agreed && axis < length(mesh().axes()); ++axis) {
    if (mesh().axes()[axis].size > 1 && !uses(axis)) axes.push_back(axis);
  }
  return axes;
}

bool Assignment::uses(int axis) const {
  return std::ranges::any_of(splits_,
                             [&](const Split& split) { return contains(split.axes, axis); });
}

std::vector<int> Assignment::own_axes(const Split& split, int of_mesh) const {
  std::vector<int> axes;
  for (const int axis : split.axes) {
    const int own = active_axis(mesh(), (*meshes_)[of_mesh].axes()[axis].name);
    if (own >= 0) axes.push_back(own);
  }
  return axes;
}

bool Assignment::extend(int factor, const std::vector<int>& axes, std::size_t first) {
  if (closed_[factor]) return false;
  bool changed = false;
  for (std::size_t i = first; i < axes.size(); ++i) {
    if (uses(axes[i])) continue;
    splits_[factor] = splits_[factor].nested(axes[i], mesh());
    changed = true;
  }
  return changed;
}

bool Assignment::adopt(int slot, int dim, const Layout& layout) {
  const DimRule& rule = rule_.slot(slot)[dim];
  const Split& offered = layout.dims[dim];
  if (rule.factor < 0 || offered.axes.empty()) return false;
  Split& split = splits_[rule.factor];
  const std::vector<int> axes = own_axes(offered, layout.mesh);
  const bool continues = split.axes.size() < axes.size() &&
                         std::equal(split.axes.begin(), split.axes.end(), axes.begin());
  if (!continues || !extend(rule.factor, axes, split.axes.size())) return false;
  if (split.axes == axes && split.ranges.size() == offered.ranges.size()) {
    if (auto ranges = in_factor_units(offered, rule, rule_.factors[rule.factor])) {
      split.ranges = std::move(*ranges);
    }
  }
  return true;
}

bool Assignment::adopt(int slot, const Layout& layout) {
  bool changed = false;
  for (int d = 0; d < length(layout.dims); ++d) changed |= adopt(slot, d, layout);
  return changed;
}

bool Assignment::shelter(int slot, const Layout& layout) {
  if (rule_.refuge < 0) return false;
  bool changed = false;
  for (int d = 0; d < length(layout.dims); ++d) {
    if (rule_.slot(slot)[d].factor >= 0) continue;
    changed |= extend(rule_.refuge, own_axes(layout.dims[d], layout.mesh), 0);
  }
  return changed;
}

void Assignment::close(int slot) {
  for (const DimRule& dim : rule_.slot(slot)) {
    if (dim.factor >= 0) closed_[dim.factor] = true;
  }
}

void Assignment::fix(int factor, int axis) {
  if (axis >= 0) extend(factor, {axis}, 0);
  closed_[factor] = true;
}

}  // namespace weft
