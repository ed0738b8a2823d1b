#pragma once

#include <stdexcept>
#include <string>

namespace weft {

// A failure while running. The program exits with status 1.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A bad deck, argument or input file. The program exits with status 2.
class InputError : public Error {
 public:
  using Error::Error;
  // `where` is a position such as "gpt.yaml:14:32", or empty.
  InputError(const std::string& where, const std::string& message)
      : Error(where.empty() ? message : where + ": " + message) {}
};

// Guards an invariant of Weft itself, in every build type.
inline void require(bool holds, const char* invariant) {
  if (!holds) throw Error(std::string("internal error: expected that ") + invariant);
}

}  // namespace weft
