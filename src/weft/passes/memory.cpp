#include "weft/passes/memory.hpp"

#include <span>

#include "weft/ir/order.hpp"
#include "weft/ops/epilogue.hpp"
#include "weft/ops/lower.hpp"
#include "weft/ops/sparse.hpp"
#include "weft/passes/results.hpp"

namespace weft {
namespace {

// Memory that one or more tensors use in turn, from one instruction to another.
struct Block {
  Index bytes = 0;
  int first = 0;
  int last = -2;  // below `first` if it is never used
  int state = kNone;
  Index offset = 0;
};

class Planner {
 public:
  explicit Planner(const Program& program)
      : program_(program),
        end_(length(program.main)),
        owner_(count_to(length(program.tensors))),
        blocks_(program.tensors.size()) {
    for (const Port& input : program.inputs) define(input.tensor, -1);
    for (int s = 0; s < length(program.state); ++s) {
      if (program.state[s].tensor == kNone) continue;
      define(program.state[s].tensor, -1);
      block(program.state[s].tensor).state = s;
    }
    for (int i = 0; i < end_; ++i) {
      const Instruction& instruction = program.main[i];
      for (const int t : instruction.inputs) block(t).last = i;
      for (const int t : instruction.outputs) define(t, i);
      if (instruction.is("view")) merge(instruction.outputs[0], instruction.inputs[0]);
    }
    for (const int t : results_of(program)) block(t).last = end_;
  }

  MemoryPlan run(bool in_place) && {
    MemoryPlan plan;
    for (const auto& [state, value] : program_.updates) {
      if (spec(state).bytes() == 0) continue;
      // A copy of a sparse table would cost more than all the rest of a step.
      const int made_at = block(value).first;
      const bool sparse = made_at >= 0 && program_.main[made_at].is("update_rows");
      if ((in_place || sparse) && may_replace(state, value)) {
        merge(value, state);
      } else {
        plan.late_updates.emplace_back(state, value);
      }
    }
    for (int i = 0; in_place && i < end_; ++i) reuse_operands(i);
    assign_offsets(plan);
    for (int t = 0; t < length(blocks_); ++t)
      plan.places.push_back({block(t).state, block(t).offset});
    return plan;
  }

 private:
  const TensorSpec& spec(int t) const { return program_.tensors[t].spec; }

  int root(int t) {
    while (owner_[t] != t) t = owner_[t] = owner_[owner_[t]];
    return t;
  }
  Block& block(int t) { return blocks_[root(t)]; }
  void define(int t, int at) { block(t) = {aligned(spec(t).bytes()), at, at}; }

  void merge(int t, int into) {
    block(into).last = std::max(block(into).last, block(t).last);
    owner_[root(t)] = root(into);
  }

  // Whether instruction i can write `result` over the memory of `operand`, as that dies.
  bool may_overwrite(int i, int operand, int result) {
    const Instruction& instruction = program_.main[i];
    if (!contains(instruction.outputs, result)) return false;
    if (instruction.kind == Instruction::Kind::start) {
      // The wait is the last to read the input, and nothing else may do so in between.
      return instruction.collective.kind == Collective::Kind::all_reduce &&
             root(instruction.inputs[0]) == root(operand) && only_awaited_after(i, operand);
    }
    const auto o = std::ranges::find(instruction.outputs, result) - instruction.outputs.begin();
    if (instruction.is("update_rows"))
      return instruction.inputs[ops::kUpdatedTable + o] == operand && block(operand).last == i;
    const bool epilogue = instruction.is("matmul") && has_epilogue(instruction.call);
    if (!(instruction.is("map") || epilogue) || instruction.call.map.outputs[o].reduced ||
        block(operand).last != i) {
      return false;
    }
    if (epilogue) {
      const auto operands = std::span(instruction.inputs).first(product_inputs(instruction.call));
      return std::ranges::none_of(operands, [&](int t) { return root(t) == root(operand); }) &&
             spec(operand).dtype == spec(result).dtype &&
             spec(operand).bytes() == spec(result).bytes();
    }
    return std::ranges::all_of(instruction.inputs, [&](int t) {
      return root(t) != root(operand) ||
             (spec(t).shape == spec(result).shape && spec(t).dtype == spec(result).dtype &&
              same_order(spec(t), spec(result)));
    });
  }

  bool only_awaited_after(int start, int operand) {
    const int last = block(operand).last;
    if (last == end_) return false;
    for (int i = start + 1; i <= last; ++i) {
      const Instruction& later = program_.main[i];
      const bool is_its_wait =
          later.kind == Instruction::Kind::wait &&
          later.collective.sequence == program_.main[start].collective.sequence;
      if (!is_its_wait &&
          std::ranges::any_of(later.inputs, [&](int t) { return root(t) == root(operand); })) {
        return false;
      }
    }
    return true;
  }

  bool may_replace(int state, int value) {
    const Block& made = block(value);
    if (made.state != kNone || made.first < 0) return false;
    return block(state).last < made.first || may_overwrite(made.first, state, root(value));
  }

  void reuse_operands(int i) {
    const Instruction& instruction = program_.main[i];
    for (const int result : instruction.outputs) {
      for (const int operand : instruction.inputs) {
        const bool free = root(result) == result && block(result).state == kNone &&
                          block(operand).state == kNone && block(operand).bytes > 0 &&
                          std::ranges::none_of(instruction.outputs,
                                               [&](int t) { return root(t) == root(operand); });
        if (free && may_overwrite(i, operand, result)) merge(result, operand);
      }
    }
  }

  // Largest first, each in the lowest gap that is free for its whole life.
  void assign_offsets(MemoryPlan& plan) {
    std::vector<Block*> waiting;
    for (int t = 0; t < length(blocks_); ++t) {
      if (root(t) != t || blocks_[t].bytes == 0) continue;
      if (blocks_[t].state == kNone) {
        waiting.push_back(&blocks_[t]);
      } else {
        plan.state_bytes += blocks_[t].bytes;
      }
    }
    std::ranges::stable_sort(waiting, std::greater{}, &Block::bytes);
    std::vector<Block> placed;  // by offset
    for (Block* next : waiting) {
      for (const Block& other : placed) {
        if (other.last < next->first || next->last < other.first) continue;
        if (next->offset + next->bytes <= other.offset) break;
        next->offset = std::max(next->offset, other.offset + other.bytes);
      }
      placed.insert(std::ranges::upper_bound(placed, next->offset, {}, &Block::offset), *next);
      plan.arena_bytes = std::max(plan.arena_bytes, next->offset + next->bytes);
      if (next->last < end_) plan.releases.push_back({next->last, next->offset, next->bytes});
    }
  }

  const Program& program_;
  int end_;
  std::vector<int> owner_;  // a union-find forest over the tensors
  std::vector<Block> blocks_;
};

}  // namespace

MemoryPlan plan_memory(const Program& program, bool in_place) {
  return Planner(program).run(in_place);
}

}  // namespace weft
