#pragma once

#include "weft/ir/op.hpp"

namespace weft::ops {

// Every op that Weft ships.
OpTable builtin_table();

}  // namespace weft::ops
