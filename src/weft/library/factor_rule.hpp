#pragma once

#include <string>

#include "weft/ir/op.hpp"

namespace weft::library {

// Reads a rule such as "m k, k n -> m n" for an op with one result. A dim is a factor's name, `_`
// to stay whole, or in an operand `name~halo`. `...` stands for the same dims wherever it appears.
// Throws InputError unless the text fits the shapes.
Rule parse_rule(const std::string& text, const Signature& op);

}  // namespace weft::library
