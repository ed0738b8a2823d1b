#pragma once

#include <vector>

#include "weft/partition/program.hpp"

namespace weft {

// What a running step has found out (see When), and what follows for its instructions.
class Decisions {
 public:
  // Kernels are made ahead for this many numbers of rows, and a count is rounded up to one of them.
  static constexpr Index kRungs = 16;

  explicit Decisions(const Program& program);

  bool any() const { return !numbers_.empty(); }

  // Waits for the device. `memory` is null if the instruction is skipped.
  void take(const Instruction& decide, const void* memory);

  bool runs(int guard) const { return guard == kNone || numbers_[guard] != 0; }

  // The rows that a count can reach, and those of each rung. A count of 0 has rung -1.
  Index all_rows(int count) const { return all_rows_[count]; }
  Index rungs(int count) const { return std::min(all_rows(count), kRungs); }
  Index rows_of_rung(int count, Index rung) const {
    return (rung + 1) * all_rows(count) / rungs(count);
  }
  Index rung(int count) const {
    return ceil_div(numbers_[count] * rungs(count), all_rows(count)) - 1;
  }

  // Whether something will read a tensor that a skipped instruction was to write. It must be zero.
  bool is_read(int tensor) const {
    return read_under_[tensor] != kUnread && runs(read_under_[tensor]);
  }

 private:
  static constexpr int kUnread = -2;

  // All by tensor, and empty in a program without decisions.
  std::vector<Index> numbers_;
  std::vector<Index> all_rows_;
  std::vector<int> read_under_;  // the innermost guard around its writer and all its readers
};

}  // namespace weft
