#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/base/collective.hpp"
#include "weft/ir/call.hpp"
#include "weft/ir/graph.hpp"

namespace weft {

// A dense block of one rank's memory. It is written once in a step.
struct Tensor {
  TensorSpec spec;
  std::string name;
  bool read_once = false;  // in the plan of the whole job, so all ranks agree on it
  bool packed = false;     // it holds only the rows that a decision selects, from its start on
};

// Which switch of `passes` decides whether an instruction is fused.
enum class Chain : std::uint8_t { model, batch_norm, update };

// What a step finds out as it runs. A call of "decide" reads a number, and is known by the tensor
// that it reads. If it is skipped itself, the number is 0.
struct When {
  int guard = kNone;  // the instruction is skipped if this decision is 0
  int rows = kNone;   // this decision counts the rows of its packed tensors
  double share = 1;   // of its work that the cost model expects

  bool always() const { return guard == kNone && rows == kNone; }
  bool operator==(const When&) const = default;
};

struct Instruction {
  enum class Kind : std::uint8_t {
    call,
    start,  // of a collective from inputs[0] to outputs[0]; either may be absent if it has no data
    wait,   // for the collective of the same sequence number; `inputs` are its buffers
  };

  Kind kind = Kind::call;
  std::vector<int> inputs;  // in Program::tensors
  std::vector<int> outputs;
  Call call;
  Collective collective;
  Role role = Role::forward;
  int micro_batch = kNone;
  Chain chain = Chain::model;
  int bf16_operands = 0;
  bool replicated = false;  // other ranks compute the same, and must get the same bits
  When when;
  // Until rows are packed: the tensor with 1 for each row that is needed, and which of the inputs
  // and then the outputs have such rows.
  int selection = kNone;
  std::vector<bool> has_rows;

  bool is(std::string_view kernel) const { return kind == Kind::call && call.kernel == kernel; }
};

// A tensor that is visible from outside a step.
struct Port {
  std::string name;
  DType dtype = DType::f32;
  Shape global_shape;
  int tensor = kNone;  // kNone on a rank outside its mesh
  int replica = 0;
  int replicas = 1;
};

// What one rank runs in a step.
struct Program {
  int rank = 0;
  std::vector<Tensor> tensors;
  std::vector<Instruction> startup;  // gives state its initial values
  std::vector<Instruction> main;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<Port> state;
  std::vector<std::pair<int, int>> updates;  // a state's tensor, and the one that replaces it

  int add(Tensor tensor);
  // Copies the specs of the instruction's tensors into its call.
  void refresh(Instruction& instruction) const;
  // A plain copy from one tensor to another of the same shape.
  Instruction copy(int from, int to) const;
  // The groups that its collectives need, in the order of their first use.
  std::vector<Group> groups() const;
};

std::string_view to_string(Collective::Kind kind);
std::string to_string(const Program& program);  // the text form

}  // namespace weft
