#include "weft/api/program.hpp"

#include <cstdlib>
#include <iostream>

#include "weft/library/deck.hpp"
#include "weft/library/device.hpp"
#include "weft/train/planning.hpp"
#include "weft/train/trainer.hpp"

namespace weft::api {
namespace {

// Only the main thread may call MPI. A launcher ends the job when a rank leaves like this.
[[noreturn]] void end_stalled_job(const std::string& message) {
  std::cerr << message + "\n";
  std::_Exit(EXIT_FAILURE);
}

class Mpi {
 public:
  Mpi() {
    int started = 0;
    MPI_Initialized(&started);
    owned_ = started == 0;
    int provided = 0;
    if (owned_) MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  }
  Mpi(const Mpi&) = delete;
  Mpi& operator=(const Mpi&) = delete;

  // MPI_Finalize waits for all ranks, and the others may never hear of this one's exception.
  ~Mpi() {
    if (owned_ && std::uncaught_exceptions() == 0) MPI_Finalize();
  }

 private:
  bool owned_ = false;
};

}  // namespace

struct Environment::Parts {
  Mpi mpi;
  std::unique_ptr<kernels::Device> device =
      library::open_device(comm::World(library::usable(MPI_COMM_WORLD)));
};

Environment::Environment() : parts_(std::make_unique<Parts>()) {}

Environment::~Environment() = default;

bool run(const Deck& deck, MPI_Comm communicator, const RunOptions& options) {
  const comm::World world(library::usable(communicator));
  const library::ResolvedDeck resolved(deck, world);
  const auto device = library::open_device(world);
  train::Console console = world.is_root()
                               ? train::Console(std::cout, std::cerr, options.progress_bar)
                               : train::Console();
  const train::Surroundings surroundings{
      console, train::Stopwatch(options.start), end_stalled_job,
      options.cluster.empty() ? train::usual_cluster_file() : options.cluster};
  return train::run(resolved.deck, resolved.ops, world, surroundings) == train::Ending::finished;
}

}  // namespace weft::api
