#include "weft/passes/precision.hpp"

namespace weft {
namespace {

// By tensor: whether it is state, or a view of it, and an operand of no more than two products.
std::vector<bool> seldom_read_weights(const Program& program) {
  std::vector<int> uses_left(program.tensors.size(), -1);
  for (const Port& port : program.state) {
    if (port.tensor != kNone) uses_left[port.tensor] = 2;
  }
  for (const Instruction& instruction : program.main) {
    if (instruction.is("view") && uses_left[instruction.inputs[0]] >= 0) {
      uses_left[instruction.outputs[0]] = 2;
    }
    for (int k = 0; k < instruction.bf16_operands; ++k) {
      int& left = uses_left[instruction.inputs[k]];
      left = instruction.is("matmul") ? left - 1 : -1;
    }
  }
  std::vector<bool> found(uses_left.size());
  for (std::size_t t = 0; t < found.size(); ++t) found[t] = uses_left[t] >= 0;
  return found;
}

}  // namespace

void use_bf16(Program& program, bool in_products) {
  const std::vector<bool> seldom_read = seldom_read_weights(program);
  // A tensor is rounded as soon as it is complete, so that the rounding fuses with its producer and
  // only the short form waits for the backward pass. Sources are rounded when first needed.
  std::vector<int> complete_at(program.tensors.size(), kNone);
  std::vector<int> rounded(program.tensors.size(), kNone);
  std::vector<bool> arriving(program.tensors.size(), false);
  std::vector<std::vector<Instruction>> before(program.main.size() + 1);
  for (int i = 0; i < length(program.main); ++i) {
    Instruction& instruction = program.main[i];
    for (int k = 0; k < instruction.bf16_operands; ++k) {
      const int t = instruction.inputs[k];
      if (in_products && seldom_read[t]) {
        instruction.call.attrs.set("bf16", true);
        continue;
      }
      if (rounded[t] == kNone) {
        Tensor tensor{program.tensors[t].spec, program.tensors[t].name + "'bf16"};
        tensor.spec.dtype = DType::bf16;
        tensor.packed = program.tensors[t].packed;
        rounded[t] = program.add(tensor);
        const bool is_source = complete_at[t] == kNone;
        const Instruction& beside = is_source ? instruction : program.main[complete_at[t]];
        Instruction cast{
            .inputs = {t},
            .outputs = {rounded[t]},
            .call = {.kernel = "map", .map = {tensor.spec.shape, {{Fn::copy, {0, -1, -1}}}, {{1}}}},
            .role = beside.role,
            .micro_batch = beside.micro_batch,
            .chain = beside.chain};
        if (!is_source) cast.when = beside.when;
        if (!tensor.packed) cast.when.rows = kNone;
        program.refresh(cast);
        before[is_source ? i : complete_at[t] + 1].push_back(std::move(cast));
      }
      instruction.inputs[k] = rounded[t];
      program.refresh(instruction);
    }
    for (const int t : instruction.outputs) {
      complete_at[t] = i;
      arriving[t] = instruction.kind == Instruction::Kind::start;
    }
    if (instruction.kind != Instruction::Kind::wait) continue;
    for (const int t : instruction.inputs) {
      if (arriving[t]) complete_at[t] = i;
      arriving[t] = false;
    }
  }
  std::vector<Instruction> main;
  for (std::size_t i = 0; i < program.main.size(); ++i) {
    for (Instruction& cast : before[i]) main.push_back(std::move(cast));
    main.push_back(std::move(program.main[i]));
  }
  program.main = std::move(main);
}

}  // namespace weft
