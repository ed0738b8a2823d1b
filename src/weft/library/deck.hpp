#pragma once

#include <mpi.h>

#include <exception>

#include "weft/api/deck.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/ir/op.hpp"

namespace weft::library {

// An application's deck, as all ranks have read it.
struct ResolvedDeck {
  // Collective, with agreed errors. For `failure`, see table_with.
  ResolvedDeck(const api::Deck& given, const comm::World& world,
               std::exception_ptr* failure = nullptr);

  OpTable ops;
  Deck deck;
};

// Returns the communicator. Throws Error where MPI would abort on its use.
MPI_Comm usable(MPI_Comm communicator);

}  // namespace weft::library
