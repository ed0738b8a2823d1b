#pragma once

#include <string>
#include <vector>

#include "weft/base/shape.hpp"

namespace weft::io {

// The order of names in which part-9 comes before part-10, in any locale.
bool comes_before(const std::string& a, const std::string& b);

struct MatchedFile {
  std::string path;
  std::string key;    // what the wildcards stand for, without the zeros that pad numbers
  Index samples = 0;  // for whoever opens it to fill in
};

// The files that a path stands for, in that order of their keys, so that the files of two patterns
// pair up. A part of the path that names nothing as it stands may have the shell's *, ? and [...].
// Throws InputError if such a pattern matches no file.
std::vector<MatchedFile> expand_pattern(const std::string& path);

// Why two lists of files that are named alike would pair the wrong samples, or nothing.
std::string why_unpaired(const std::vector<MatchedFile>& a, const std::vector<MatchedFile>& b);

}  // namespace weft::io
