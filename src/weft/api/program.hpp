#pragma once

#include <mpi.h>

#include <chrono>
#include <memory>

#include "weft/api/deck.hpp"

namespace weft::api {

// Starts whichever of MPI and Kokkos is not running yet, and ends what it started. Collective over
// MPI_COMM_WORLD. An application that starts both itself needs none.
class Environment {
 public:
  Environment();
  Environment(const Environment&) = delete;
  Environment& operator=(const Environment&) = delete;
  ~Environment();

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

struct RunOptions {
  std::string cluster{};  // the file of a machine's description; by default WEFT_CLUSTER's
  bool progress_bar = false;
  // What the deck's time limit counts from.
  std::chrono::steady_clock::time_point start = std::chrono::steady_clock::now();
};

// `weft run`: trains on the deck's own data in its run directory, and resumes there. Returns false
// if it stopped early, with a checkpoint. Collective. If Kokkos is not running, this starts and
// ends it. A job that stalls for `output.stall_limit` ends the process.
bool run(const Deck& deck, MPI_Comm communicator, const RunOptions& options = {});

// The whole `weft` command line, with these ops added. It starts and ends MPI and Kokkos, reports
// errors, and returns the exit status.
int main(int argc, char** argv, const Ops& ops = {});

}  // namespace weft::api
