#pragma once

#include <string>
#include <vector>

namespace weft::io {

// The order of names in which part-9 comes before part-10, in any locale.
bool comes_before(const std::string& a, const std::string& b);

// The files that a path stands for, in that order. A part of it that names nothing as it stands
// may have the shell's *, ? and [...]. Throws InputError if such a pattern matches no file.
std::vector<std::string> expand_pattern(const std::string& path);

// Two lists of files that are numbered alike, and of which each lacks another number, would pair
// the wrong samples. Returns a file that has no counterpart, or nothing.
std::string unpaired_file(const std::vector<std::string>& a, const std::vector<std::string>& b);

}  // namespace weft::io
