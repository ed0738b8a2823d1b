#pragma once

#include "weft/base/error.hpp"

namespace weft::comm {

// Marks an error that all ranks throw at the same point. One of them reports it and all leave in
// good order; after any other error the job has to be aborted.
struct Agreed {};

struct AgreedError : Error, Agreed {
  using Error::Error;
};

struct AgreedInputError : InputError, Agreed {
  using InputError::InputError;
};

}  // namespace weft::comm
