#pragma once

#include <string>
#include <string_view>

// Each target feeds bytes to a parser. Bad input may throw InputError; any other exception, like
// a crash, is a fault.
namespace weft::fuzz {

void expression(std::string_view bytes);
void deck(std::string_view bytes);
void npy(std::string_view bytes);
void idx(std::string_view bytes);
void csv(std::string_view bytes);
void safetensors(std::string_view bytes);
void checkpoint(std::string_view bytes);

// Runs the target of that name, and returns whether the input was accepted.
bool feed(std::string_view target, std::string_view bytes);

// Writes the one temporary file of this process, and returns its path.
std::string scratch_file(std::string_view bytes);

}  // namespace weft::fuzz
