#pragma once

#include <string>

// What a deck may hold, told to editors and to people. Both cover the application's own ops.
namespace weft {

class OpTable;

// A JSON Schema of draft 7.
std::string deck_schema(const OpTable& ops);

// The names of all ops, in lines that fit a terminal.
std::string list_ops(const OpTable& ops);
// The keys of an op, with their values and defaults. Throws InputError for an unknown one.
std::string describe_op(const std::string& op, const OpTable& ops);

}  // namespace weft
