#include "weft/runtime/decisions.hpp"

#include <algorithm>
#include <ranges>

#include "weft/kernels/device.hpp"

namespace weft {

Decisions::Decisions(const Program& program) {
  if (std::ranges::none_of(program.main, [](const Instruction& i) { return i.is("decide"); }))
    return;
  const std::size_t tensors = program.tensors.size();
  numbers_.assign(tensors, 0);
  all_rows_.assign(tensors, 0);
  read_under_.assign(tensors, kUnread);

  std::vector<int> parent(tensors, kNone);
  std::vector<int> depth(tensors, 0);
  const auto depth_of = [&](int guard) { return guard == kNone ? 0 : depth[guard]; };
  for (const Instruction& instruction : program.main) {
    if (instruction.is("select_rows"))
      all_rows_[instruction.outputs[2]] = instruction.call.inputs[0].shape[0];
    if (!instruction.is("decide")) continue;
    parent[instruction.inputs[0]] = instruction.when.guard;
    depth[instruction.inputs[0]] = depth_of(instruction.when.guard) + 1;
  }
  const auto widen = [&](int& known, int guard) {
    if (known == kUnread) known = guard;
    while (known != guard) {
      int& inner = depth_of(known) > depth_of(guard) ? known : guard;
      inner = parent[inner];
    }
  };
  for (const Port& output : program.outputs) {
    if (output.tensor != kNone) read_under_[output.tensor] = kNone;
  }
  for (const auto& update : program.updates) read_under_[update.second] = kNone;
  for (const Instruction& instruction : std::views::reverse(program.main)) {
    for (const int t : instruction.outputs) {
      if (read_under_[t] != kUnread) widen(read_under_[t], instruction.when.guard);
    }
    // The readers of a view read the memory of its input.
    const int guard =
        instruction.is("view") ? read_under_[instruction.outputs[0]] : instruction.when.guard;
    if (guard == kUnread) continue;
    for (const int t : instruction.inputs) widen(read_under_[t], guard);
  }
}

void Decisions::take(const Instruction& decide, const void* memory) {
  const DType dtype = decide.call.inputs[0].dtype;
  double bits = 0;
  if (memory != nullptr) kernels::copy_to_host(&bits, memory, size_of(dtype));
  numbers_[decide.inputs[0]] = static_cast<Index>(load_element(dtype, &bits, 0));
}

}  // namespace weft
