#pragma once

#include <cstdint>

namespace weft {

// Philox4x32-10 (Salmon et al., 2011). Random numbers are a pure function of a key and a counter,
// so every rank can draw exactly the elements of its own shard.
struct PhiloxBlock {
  std::uint32_t a, b, c, d;
};

constexpr PhiloxBlock philox(std::uint64_t key, std::uint64_t counter, std::uint64_t stream) {
  auto k0 = static_cast<std::uint32_t>(key);
  auto k1 = static_cast<std::uint32_t>(key >> 32U);
  PhiloxBlock x{static_cast<std::uint32_t>(counter), static_cast<std::uint32_t>(counter >> 32U),
                static_cast<std::uint32_t>(stream), static_cast<std::uint32_t>(stream >> 32U)};
  for (int round = 0; round < 10; ++round) {
    const std::uint64_t p = std::uint64_t{0xD2511F53U} * x.a;
    const std::uint64_t q = std::uint64_t{0xCD9E8D57U} * x.c;
    x = {static_cast<std::uint32_t>(q >> 32U) ^ x.b ^ k0, static_cast<std::uint32_t>(q),
         static_cast<std::uint32_t>(p >> 32U) ^ x.d ^ k1, static_cast<std::uint32_t>(p)};
    k0 += 0x9E3779B9U;
    k1 += 0xBB67AE85U;
  }
  return x;
}

// The key of one named source of randomness in a run. Its stream is the step, and its counter
// comes from the global element index.
constexpr std::uint64_t random_key(std::uint64_t seed, std::uint64_t name_hash) {
  const PhiloxBlock x = philox(seed, name_hash, 0);
  return (std::uint64_t{x.a} << 32U) | x.b;
}

// Uniform on the open interval (0, 1).
constexpr double unit_interval(std::uint32_t word) { return (word + 0.5) * 0x1p-32; }

}  // namespace weft
