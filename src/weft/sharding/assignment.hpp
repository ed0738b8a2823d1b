#pragma once

#include <vector>

#include "weft/ir/graph.hpp"
#include "weft/ir/rule.hpp"
#include "weft/sharding/layout.hpp"

namespace weft {

// How one node splits its factors over its mesh. Every assignment gives a correct program, since
// the resharder bridges whatever its neighbours chose; completion only looks for a cheap one.
// Splits are only ever added, and an axis serves one factor.
class Assignment {
 public:
  Assignment(const Graph& graph, const Node& node, const std::vector<Mesh>& meshes);

  const Rule& rule() const { return rule_; }
  // The layout of a slot (inputs, then outputs), without partial axes.
  Layout layout(int slot) const;
  Layout factor_layout(int factor) const { return {mesh_, {splits_[factor]}}; }
  // The axes along which an output is left partial by the node's own reductions, or is to be
  // agreed.
  std::vector<int> reduced_axes(int slot) const;
  bool uses(int axis) const;

  // Takes over what it can of a dim of a layout, on any mesh: axes carry over by name. Each
  // returns whether that changed anything.
  bool adopt(int slot, int dim, const Layout& layout);
  bool adopt(int slot, const Layout& layout);
  // Moves the axes that an operand has on dims that must be whole to the rule's refuge.
  bool shelter(int slot, const Layout& layout);
  // Takes no more splits of the slot's factors.
  void close(int slot);
  // Splits a factor along `axis`, unless that is -1, and no further.
  void fix(int factor, int axis);

 private:
  const Mesh& mesh() const { return (*meshes_)[mesh_]; }
  std::vector<int> own_axes(const Split& split, int of_mesh) const;
  bool extend(int factor, const std::vector<int>& axes, std::size_t first);

  const std::vector<Mesh>* meshes_;
  int mesh_;
  Rule rule_;
  std::vector<Shape> shapes_;  // by slot
  std::vector<Split> splits_;  // by factor
  std::vector<bool> closed_;
};

}  // namespace weft
