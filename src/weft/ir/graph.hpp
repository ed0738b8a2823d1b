#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "weft/base/dtype.hpp"
#include "weft/base/shape.hpp"
#include "weft/ir/attrs.hpp"

namespace weft {

struct OpDef;

using ValueId = int;
using NodeId = int;
constexpr int kNone = -1;

struct Type {
  Shape shape;
  DType dtype = DType::f32;
  bool channels_last = false;  // the order in memory; `shape` stays logical

  int ndim() const { return length(shape); }
  bool operator==(const Type&) const = default;
};

enum class Role : std::uint8_t { forward, backward, update };

struct Value {
  Type type;
  NodeId producer = kNone;
  // Of the piece of a value that one micro-batch works on: where it starts in the whole value,
  // and that value's shape. Otherwise both are empty.
  Shape offset;
  Shape whole_shape;
};

// Axis names for each dim, as a deck writes a layout. Missing dims are whole.
using DimAxes = std::vector<std::vector<std::string>>;

struct Node {
  const OpDef* op = nullptr;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
  Attrs attrs;
  Role role = Role::forward;
  int layer = kNone;
  // The node whose mesh and layouts this one follows: for a backward node the forward node that
  // it differentiates or repeats, for an update node or optimiser state the parameter.
  NodeId origin = kNone;
  // For each input and then each output, the slot (input, then output) of the origin whose layout
  // it should have, or kNone. May be empty.
  std::vector<int> ties;
  int pin = kNone;    // in Graph::pins; fixes the layout of a source or a `reshard`
  int mesh = kNone;   // set by placement
  int stage = kNone;  // of the pipeline; set by placement
  int micro_batch = kNone;
  bool recomputed = false;  // repeats its origin in the backward pass
  // The result of the `condition` node under which this one runs; see ir/regions.hpp.
  ValueId region = kNone;
  // Once regions are lowered: a value with 1 or 0 for each index of a factor, of which the node
  // need compute only those with 1, and the share of its work that a step is expected to do.
  ValueId rows = kNone;
  int row_factor = kNone;
  double share = 1;
};

// A layout that the user asked for.
struct Pin {
  DimAxes dims;
  std::string mesh;       // empty for the mesh that the node is on anyway
  bool optional = false;  // does nothing if the mesh lacks one of the axes
  bool forced = false;    // the nodes that read the value add no splits of their own to it
  std::string where;
};

// A layer of the deck. Blocks are not layers: they appear as prefixes of names.
struct Layer {
  std::string name;
  std::string op;
  std::vector<ValueId> inputs;  // those of `in` that are not numbers, then its parameters
  std::string where;
};

struct NamedValue {
  std::string name;
  ValueId value = kNone;
};

// At the end of a step, `state` becomes `value`.
struct Update {
  ValueId state = kNone;
  ValueId value = kNone;
};

// The length of each sample's sequence.
struct Lengths {
  ValueId value = kNone;  // [batch]
  // They are a function of the lengths that `origin` names, and this is its table.
  std::string origin;
  Shape by_origin;
};

// A value whose dim 0 is the batch, and which holds padding along `dim`, past each sample's length.
struct Ragged {
  int dim = 1;
  int lengths = 0;  // in Graph::lengths
};

// A read of a table that is updated only where it was read.
struct SparseLookup {
  ValueId table = kNone;
  ValueId ids = kNone;
  ValueId counted = kNone;  // for each id, 0 if it is padding or its region does not run
  ValueId result = kNone;
};

// A serial program in SSA form. Nodes come after the producers of their inputs.
struct Graph {
  std::vector<Value> values;
  std::vector<Node> nodes;
  std::vector<Layer> layers;
  std::vector<Pin> pins;
  // Inputs, state, layer and block outputs, inner values and gradients. A value may have several.
  std::vector<NamedValue> names;
  std::vector<NamedValue> outputs;  // what the caller fetches after a step
  std::vector<Update> updates;
  std::vector<Lengths> lengths;
  std::map<ValueId, Ragged> ragged;
  std::vector<SparseLookup> lookups;

  const Type& type(ValueId value) const { return values[value].type; }
  const Node& producer(ValueId value) const { return nodes[values[value].producer]; }
  ValueId find(std::string_view name) const;  // or kNone
  std::vector<std::string> all_names() const;
};

// For each value, the nodes that read it, once for each read.
std::vector<std::vector<NodeId>> consumers(const Graph& graph);

// For each value its first name, or else its layer and number.
std::vector<std::string> labels(const Graph& graph);

std::string_view to_string(Role role);
std::string to_string(const Type& type);    // "f32[4, 8]"
std::string to_string(const Graph& graph);  // the text form

}  // namespace weft
