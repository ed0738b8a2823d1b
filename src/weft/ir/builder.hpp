#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "weft/ir/graph.hpp"

namespace weft {

class Builder;
class OpTable;

// A value together with the builder that extends its graph, so that expressions can be written.
struct Val {
  Builder* builder = nullptr;
  ValueId id = kNone;

  explicit operator bool() const { return id != kNone; }
  // Copies, since the graph's storage moves as it grows.
  Type type() const;
  Shape shape() const { return type().shape; }
  DType dtype() const { return type().dtype; }
  int ndim() const { return type().ndim(); }
  Index extent(int dim) const;  // a negative dim counts from the end
};

// Appends nodes to a graph, inferring their types.
class Builder {
 public:
  // What new nodes are marked with.
  struct Context {
    Role role = Role::forward;
    int layer = kNone;
    NodeId origin = kNone;
    ValueId region = kNone;  // nodes without operands are in none
  };

  Builder(Graph& graph, const OpTable& ops) : graph_(&graph), ops_(&ops) {}

  // Operands in the wrong memory order for the op are reordered first.
  std::vector<Val> emit_all(std::string_view op, const std::vector<Val>& inputs, Attrs attrs = {});
  Val emit(std::string_view op, const std::vector<Val>& inputs, Attrs attrs = {});

  Val val(ValueId id) { return {this, id}; }
  Val name(Val value, std::string name);
  Graph& graph() { return *graph_; }

  Context context;

 private:
  Graph* graph_;
  const OpTable* ops_;
};

// What an op's derivative is given, and what it fills in.
struct Derivative {
  std::vector<Val> inputs;
  std::vector<Val> outputs;
  Attrs attrs;
  Val grad;                  // of the first output; the others carry no gradient
  std::vector<bool> wanted;  // for each input
  std::vector<Val> results;  // for each input: its gradient, if it is wanted and not zero
  bool again = false;        // the results will be differentiated, so a fused op uses primitives
};

}  // namespace weft
