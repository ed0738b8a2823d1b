#pragma once

#include "weft/deck/record.hpp"
#include "weft/sharding/settings.hpp"

namespace weft::deck {

constexpr nn::Bounds kRanks{.lo = 1, .hi = 1 << 20};

// Reads `servers` and `compression` from the `parallel` section, once the rest of it is in
// `parallel`, and refuses what does not go with them.
void read_servers_and_compression(const Record& section, ParallelSettings& parallel);

}  // namespace weft::deck
