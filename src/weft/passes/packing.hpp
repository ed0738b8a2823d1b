#pragma once

#include "weft/partition/program.hpp"

namespace weft {

// Lets each instruction that needs only some of its rows work on those alone. They are packed at
// the start of its tensors, followed by zeros, and stay so from one such instruction to the next.
// Any other reader gets them back in their places, with zeros between them.
//
// Kernel "select_rows" (selection) -> (sources, places, count), all i64: for each packed row the
// row that it comes from, for each row the packed one that it goes to, and -1 where there is none.
// Kernel "take_rows" (x, indices) -> y cuts x and y into equal rows, with one of y for each index,
// and copies them; -1 gives zeros.
void pack_rows(Program& program);

// The call of an instruction on the first `rows` of the `all` that its packed tensors have room
// for.
Call on_fewer_rows(const Program& program, const Instruction& instruction, Index rows, Index all);

}  // namespace weft
