#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>

// Doubles of cuBLASLt and cuDNN that work on host memory, by the documented meaning of each
// descriptor. A call that breaks a documented rule throws, which fails the test that made it.

namespace weft::doubles {

inline void insist(bool holds, const char* rule) {
  if (!holds) throw std::logic_error(std::string("the library requires that ") + rule);
}

inline bool is_aligned(const void* pointer, std::uintptr_t bytes) {
  return reinterpret_cast<std::uintptr_t>(pointer) % bytes == 0;
}

inline double as_tf32(double value) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return std::bit_cast<float>((bits + 0x1000U) & ~0x1fffU);
}

// Spoils all of it, so that a workspace that is too small or shared with a tensor shows.
inline void use_workspace(void* workspace, std::size_t bytes) {
  insist(workspace != nullptr && is_aligned(workspace, 256), "a workspace is aligned to 256 bytes");
  std::memset(workspace, 0xff, bytes);
}

}  // namespace weft::doubles
