#pragma once

#include <string>
#include <vector>

#include "weft/ir/op.hpp"
#include "weft/planner/workload.hpp"

namespace weft::planner {

// A model as the search sees it. Each layer and each input is a *unit* of forward and backward
// ops, and the like layers of a repeated block are one unit. Within a unit, factors that meet in a
// dim of a value form a *strand*: the batch, say, or the heads of an attention layer. To lay a
// unit out is to give each mesh axis a strand, or none.
struct Outline {
  struct Tensor {
    Shape shape;
    std::vector<int> strands;  // by dim, or kNone
    double element_bytes = 0;
    int producer = kNone;  // an operation; kNone for one from another unit
    int reads = 0;
    bool is_state = false;
    double boundary = 0;  // the share of it that this unit keeps when its region is recomputed
  };

  struct Slot {
    int tensor = 0;
    std::vector<DimRule> dims;
    double traffic = 0;  // bytes moved for each element; 0 if fusion keeps it out of memory
    double kept = 0;     // bytes for each element that the forward pass leaves for this read
    bool old = false;    // it has long left the cache
  };

  struct Operation {
    Role role = Role::forward;
    Linearity linearity = Linearity::none;
    Rule rule;                 // without its slots
    std::vector<int> strands;  // by factor
    int inputs = 0;
    std::vector<Slot> slots;
    Workload load;  // at the global shapes
    const Pin* pin = nullptr;
    bool is_generated = false;  // made afresh in any layout
  };

  struct Parameter {
    int tensor = 0;
    bool is_trained = false;
    bool is_rounded = false;  // a bf16 copy is made of it
    int moments = 0;          // tensors of its size in the optimiser's state
    double operations = 0;    // of its update, for each element
    double rows_read = 0;     // in a step, if it is a sparse table
  };

  struct Unit {
    std::vector<int> members;  // in `layers`
    std::vector<Tensor> tensors;
    std::vector<Operation> operations;
    std::vector<Parameter> parameters;
    std::vector<int> operands;    // a tensor for each of Layer::inputs, or kNone if it is unread
    std::vector<int> splittable;  // the strands that a deck can pin
    int batch = kNone;            // a strand
    bool has_products = false;
    bool has_pins = false;
  };

  // A value on its way from one unit to a read in another.
  struct Passage {
    int from_unit = 0;
    int tensor = 0;
    int to_unit = 0;
    int operation = 0;
    int slot = 0;

    auto operator<=>(const Passage&) const = default;
  };

  // Passages that can share a move: those of one value, or the parts of one gradient.
  struct Flow {
    std::vector<Passage> passages;
    bool forward = true;
    bool of_parameter = false;  // so it moves once in a step, and stays partial
    std::vector<int> layers;    // where each of its occurrences starts
  };

  // A value that later layers read.
  struct Result {
    int tensor = 0;
    int last_reader = 0;
  };

  struct Layer {
    std::string name;
    int unit = 0;
    int region = kNone;
    std::vector<Result> results;
  };

  std::vector<Layer> layers;  // those of the model in order, and then the inputs
  int model_layers = 0;
  std::vector<Unit> units;
  std::vector<Flow> flows;
  std::vector<std::string> regions;  // what can be recomputed; not those of ir/regions.hpp
  Index batch = 1;
  bool training = false;
};

// `graph` has its pins, backward pass and updates, and must outlive the result. `recompute` states
// the regions; if it is empty, they are the copies of repeated blocks, and else the outermost
// names.
Outline outline_of(const Graph& graph, const OpTable& ops, Index batch, bool bf16,
                   const std::vector<Mention>& recompute);

}  // namespace weft::planner
