#include "weft/sharding/layout.hpp"

#include "weft/base/names.hpp"

namespace weft {

Split Split::nested(int axis, const Mesh& mesh) const {
  Split finer{axes, {}};
  finer.axes.push_back(axis);
  const int parts = mesh.axes()[axis].size;
  for (const Range& range : ranges) {
    for (int part = 0; part < parts; ++part) finer.ranges.push_back(even_part(range, parts, part));
  }
  return finer;
}

bool Split::refines(const Split& coarse) const {
  if (coarse.axes.size() > axes.size() ||
      !std::equal(coarse.axes.begin(), coarse.axes.end(), axes.begin())) {
    return false;
  }
  const std::size_t parts = ranges.size() / coarse.ranges.size();
  for (std::size_t c = 0; c < coarse.ranges.size(); ++c) {
    Index reached = coarse.ranges[c].lo;
    for (std::size_t part = 0; part < parts; ++part) {
      const Range& range = ranges[c * parts + part];
      if (range.size() > 0 && range.lo != reached) return false;
      reached += range.size();
    }
    if (reached != coarse.ranges[c].hi) return false;
  }
  return true;
}

Layout Layout::whole(int mesh, const Shape& shape) {
  Layout layout{mesh};
  for (const Index extent : shape) layout.dims.push_back(Split::whole(extent));
  return layout;
}

bool Layout::splits(int axis) const {
  return std::ranges::any_of(dims, [&](const Split& dim) { return contains(dim.axes, axis); });
}

std::vector<int> Layout::replicated_axes(const Mesh& on) const {
  std::vector<int> axes;
  for (int axis = 0; axis < length(on.axes()); ++axis) {
    if (!splits(axis) && !contains(partial, axis)) axes.push_back(axis);
  }
  return axes;
}

Box Layout::box(const Mesh& on, int position) const {
  Box box;
  box.ranges.reserve(dims.size());
  for (const Split& dim : dims) box.ranges.push_back(dim.ranges[on.shard(position, dim.axes)]);
  return box;
}

Index Layout::largest_shard() const {
  Index elements = 1;
  for (const Split& dim : dims) elements *= std::ranges::max(dim.ranges, {}, &Range::size).size();
  return elements;
}

std::string to_string(const Layout& layout, const Mesh& mesh) {
  const auto names = [&](const std::vector<int>& axes) {
    return join(axes, [&](int axis) { return mesh.axes()[axis].name; });
  };
  const auto describe = [&](const Split& dim) {
    if (dim.axes.empty()) return std::string("_");
    return dim.axes.size() == 1 ? names(dim.axes) : "[" + names(dim.axes) + "]";
  };
  std::string text = "[" + join(layout.dims, describe) + "]";
  if (!layout.partial.empty()) {
    text += layout.combiner == Combiner::sum ? " partial(" : " partial_max(";
    text += names(layout.partial) + ")";
  }
  return mesh.name().empty() ? text : text + " on " + mesh.name();
}

}  // namespace weft
