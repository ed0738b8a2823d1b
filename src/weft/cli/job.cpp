#include "weft/cli/job.hpp"

#include <fmt/core.h>
#include <mpi.h>

#include <csignal>
#include <cstdlib>
#include <iostream>

#include "weft/cli/launcher.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/train/clock.hpp"

namespace weft::cli {
namespace {

// How long a rank with an error waits to see whether the others have one too.
constexpr double kCompanySeconds = 2;

int status_of(const std::exception& error) {
  return dynamic_cast<const InputError*>(&error) == nullptr ? kFailed : kBadInput;
}

// On its own, Open MPI would start a daemon and probe every network. The user's settings win.
void skip_needless_start_up() {
  setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
  setenv("OMPI_MCA_pml", "ob1", 0);
  setenv("OMPI_MCA_btl", "self", 0);
}

bool surely_alone() {
  // Some of Slurm's ways to start MPI set none of the variables that name a rank.
  return !launcher_rank() && std::getenv("SLURM_STEP_ID") == nullptr;
}

// Nothing else uses MPI_COMM_WORLD once the World has its duplicate.
bool all_ranks_failed() {
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Ibarrier(MPI_COMM_WORLD, &request);
  int done = 0;
  for (const train::Stopwatch waited; done == 0 && waited.seconds() < kCompanySeconds;) {
    MPI_Test(&request, &done, MPI_STATUS_IGNORE);
    train::sleep_seconds(0.001);
  }
  return done != 0;
}

// Other ranks may be anywhere, waiting for this one, so MPI cannot be left in good order.
[[noreturn]] void abort_job(const std::exception& error, int rank) {
  std::signal(SIGTERM, SIG_DFL);
  // If all have failed, it is most likely for one reason, and the first rank ends the job.
  if (all_ranks_failed() && rank != 0) train::sleep_seconds(5 * kCompanySeconds);
  const int status = report(error, fmt::format("rank {}: ", rank));
  MPI_Abort(MPI_COMM_WORLD, status);
  std::_Exit(status);
}

int run_in_world(const std::function<int(const comm::World&)>& work) {
  const comm::World world(MPI_COMM_WORLD);
  int status = kFailed;
  try {
    status = work(world);
  } catch (const std::exception& error) {
    if (world.size() > 1 && dynamic_cast<const comm::Agreed*>(&error) == nullptr) {
      abort_job(error, world.rank());
    }
    status = world.is_root() ? report(error) : status_of(error);
  }
  // The launcher kills the job when any rank exits with a failure, so the root has to be done.
  std::cout.flush();
  world.barrier();
  return status;
}

}  // namespace

int report(const std::exception& error, const std::string& prefix) {
  const bool memory = dynamic_cast<const std::bad_alloc*>(&error) != nullptr;
  std::cout.flush();
  std::cerr << prefix + (memory ? "out of memory" : error.what()) + "\n";
  return status_of(error);
}

int run_job(const std::function<int(const comm::World&)>& work) {
  if (surely_alone()) skip_needless_start_up();
  int provided = 0;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
  const int status = run_in_world(work);
  MPI_Finalize();
  return status;
}

}  // namespace weft::cli
