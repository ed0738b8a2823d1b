#pragma once

#include <cstddef>
#include <cstdint>

#include "weft/kernels/cpu/strip_code.hpp"
#include "weft/kernels/cpu/vectors.hpp"
#include "weft/kernels/map_functions.hpp"

namespace weft::kernels {

// A strip takes half of the vector registers.
constexpr int kStripVectors = cpu::kVectorRegisters / 2;

template <class T>
constexpr Index kStripElements = kStripVectors * cpu::kLanes<T>;

// Operands::compute, compiled once.
template <class T>
void compute_function(const Operands<T>& operands);

// Runs strip code in T.
template <class T>
class StripMachine {
 public:
  // `overwritten` has a bit for each tensor that must be read through a copy.
  StripMachine(const StripCode& code, T* scratch, std::uint64_t overwritten);

  // Gives the stream of a tensor the start of its block. Unless `ahead` is 0, each strip prefetches
  // what lies so many elements further on, which may be past the end of the tensor.
  void bind(int stream, std::byte* block, Index ahead) {
    blocks_[stream] = block;
    ahead_[stream] = ahead;
  }
  void run(Index elements);

 private:
  std::byte* own_memory(int slot) const {
    return reinterpret_cast<std::byte*>(scratch_ + code_.places[slot]);
  }
  void run_copied(Index first, Index count);
  void run_steps(Index first);

  const StripCode& code_;
  T* scratch_;
  std::uint64_t overwritten_;
  std::byte* blocks_[kMaxStripSlots];  // by stream, as is the next
  Index ahead_[kMaxMapTensors];
  std::byte* slots_[kMaxStripSlots];
};

}  // namespace weft::kernels
