#pragma once

#include <functional>

#include "weft/partition/program.hpp"

namespace weft {

// One map, over the shape of `second`, that does the work of both. The second takes the first's
// results from registers, and of those only the ones that are `needed` are still written.
Instruction compose(const Instruction& first, const Instruction& second,
                    const std::function<bool(int tensor)>& needed);

}  // namespace weft
