// Follows indices back to the inputs that supply them, so that the data can be checked as it is
// read. Only movement ops take integers to integers, so the trace is exact.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "weft/base/error.hpp"
#include "weft/ir/op.hpp"
#include "weft/nn/layer.hpp"

namespace weft::nn {
namespace {

using Boxes = std::vector<Box>;

// Beyond this many scattered pieces, checking the data would cost more than using it.
constexpr Index kMaxBoxes = 1 << 16;

void check_count(Index boxes) {
  if (boxes > kMaxBoxes) {
    throw InputError("its indices come from more than 65536 separate parts of an input");
  }
}

template <class T>
std::vector<T> between(const std::vector<T>& items, int first, int last) {
  return {items.begin() + first, items.begin() + last};
}

// The row-major runs of elements that make up a box.
std::vector<Range> runs_of(const Box& box, const Shape& shape) {
  std::vector<Range> runs{{0, 1}};
  for (int d = 0; d < length(shape); ++d) {
    const Range range = box.ranges[d];
    std::vector<Range> finer;
    for (const Range run : runs) {
      const bool whole = range.size() == shape[d];
      if (whole) finer.push_back({run.lo * shape[d], run.hi * shape[d]});
      for (Index i = run.lo; !whole && i < run.hi; ++i) {
        finer.push_back({i * shape[d] + range.lo, i * shape[d] + range.hi});
        check_count(length(finer));
      }
    }
    runs = std::move(finer);
  }
  return runs;
}

// Appends boxes that tile a row-major run. `outer` has the ranges of the dims before `shape`.
void tile(Range run, const Shape& shape, const Box& outer, Boxes& boxes) {
  if (run.size() <= 0) return;
  if (shape.empty()) {
    boxes.push_back(outer);
    return;
  }
  const Shape inner = between(shape, 1, length(shape));
  const Index row = volume(inner);
  const auto descend = [&](Range rows, Range within) {
    Box box = outer;
    box.ranges.push_back(rows);
    if (rows.size() > 0) tile(within, inner, box, boxes);
  };
  const Range whole_rows{ceil_div(run.lo, row), run.hi / row};
  if (whole_rows.size() < 0) {
    descend({whole_rows.hi, whole_rows.lo}, {run.lo % row, run.hi % row});
    return;
  }
  descend({run.lo / row, whole_rows.lo}, {run.lo % row, row});
  descend(whole_rows, {0, row});
  descend({whole_rows.hi, whole_rows.hi + 1}, {0, run.hi % row});
}

// The same elements in another shape. Each group of dims with equal products maps on its own.
Boxes reshaped(const Box& box, const Shape& from, const Shape& to) {
  Boxes result{Box{}};
  for (int i = 0, j = 0; i < length(from) || j < length(to);) {
    const int first_i = i;
    const int first_j = j;
    Index from_size = i < length(from) ? from[i++] : 1;
    Index to_size = j < length(to) ? to[j++] : 1;
    while (from_size != to_size) {
      if (from_size < to_size) {
        from_size *= from[i++];
      } else {
        to_size *= to[j++];
      }
    }
    Boxes longer;
    for (const Range run : runs_of({between(box.ranges, first_i, i)}, between(from, first_i, i))) {
      for (const Box& outer : result) tile(run, between(to, first_j, j), outer, longer);
      check_count(length(longer));
    }
    result = std::move(longer);
  }
  return result;
}

// Adds the parts of the node's operands that make up `box` of its result.
void trace(const Graph& graph, const Node& node, const Box& box, std::map<ValueId, Boxes>& needed) {
  const std::string& op = node.op->name;
  const Shape& shape = graph.type(node.inputs[0]).shape;
  Boxes parts{box};
  std::vector<Range>& ranges = parts[0].ranges;
  if (op == "concat") {
    const Index dim = node.attrs.integer("dim");
    Index start = 0;
    for (const ValueId operand : node.inputs) {
      ranges[dim] = {box.ranges[dim].lo - start, box.ranges[dim].hi - start};
      const Box part = intersect(parts[0], Box::whole(graph.type(operand).shape));
      if (!part.empty()) needed[operand].push_back(part);
      start += graph.type(operand).shape[dim];
    }
    return;
  }
  if (op == "slice") {
    Range& range = ranges[node.attrs.integer("dim")];
    range = {range.lo + node.attrs.integer("start"), range.hi + node.attrs.integer("start")};
  } else if (op == "transpose") {
    for (int d = 0; d < length(shape); ++d) ranges[node.attrs.list("order")[d]] = box.ranges[d];
  } else if (op == "expand") {
    ranges = between(box.ranges, length(box.ranges) - length(shape), length(box.ranges));
    for (int d = 0; d < length(shape); ++d) ranges[d] = shape[d] == 1 ? Range{0, 1} : ranges[d];
  } else {
    const Shape& result = graph.type(node.outputs[0]).shape;
    require(volume(result) == volume(shape), "other ops on integers keep their elements in order");
    parts = reshaped(box, result, shape);
  }
  Boxes& all = needed[node.inputs[0]];
  all.insert(all.end(), parts.begin(), parts.end());
  check_count(length(all));
}

void remove_duplicates(Boxes& boxes) {
  const auto key = [](const Box& box) { return std::pair(box.offset(), box.shape()); };
  std::sort(boxes.begin(), boxes.end(),
            [&](const Box& a, const Box& b) { return key(a) < key(b); });
  boxes.erase(std::unique(boxes.begin(), boxes.end()), boxes.end());
}

}  // namespace

void add_index_limits(const Graph& graph, const IndexUse& use, std::vector<InputSpec>& inputs) {
  std::map<ValueId, Boxes> needed{{use.ids, {Box::whole(graph.type(use.ids).shape)}}};
  // Values come after their operands, so the last one has been reached by all its readers.
  while (!needed.empty()) {
    auto entry = needed.extract(std::prev(needed.end()));
    const Node& node = graph.producer(entry.key());
    Boxes& boxes = entry.mapped();
    for (Box& box : boxes) {
      if (is_input(node)) box.ranges.erase(box.ranges.begin());
    }
    remove_duplicates(boxes);
    if (!is_input(node)) {
      if (is_float(graph.type(node.inputs[0]).dtype)) {
        throw InputError(fmt::format("its indices must come from an input, but '{}' computes them",
                                     graph.layers[node.layer].name));
      }
      for (const Box& box : boxes) trace(graph, node, box, needed);
      continue;
    }
    for (InputSpec& input : inputs) {
      if (input.name != node.attrs.text("name")) continue;
      for (const Box& box : boxes)
        input.limits.push_back(
            {box, use.limit, use.ignored, graph.layers[use.layer].name, use.reserved});
    }
  }
}

}  // namespace weft::nn
