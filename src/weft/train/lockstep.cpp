#include "weft/train/lockstep.hpp"

#include <utility>

#include "weft/base/error.hpp"
#include "weft/comm/world.hpp"

namespace weft::train {
namespace {

// World::together names the rank for other errors. Here it goes last, after the file's position.
void naming_rank(const comm::World& world, const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    if (world.size() == 1) throw;
    throw InputError(error.what() + (" (on rank " + std::to_string(world.rank()) + ")"));
  }
}

}  // namespace

void read_together(const comm::World& world, const std::function<void()>& read) {
  world.together([&] { world.is_root() ? read() : naming_rank(world, read); });
}

Lockstep::Lockstep(const comm::World& world, Watchdog& watchdog, StopWatcher* watcher)
    : world_(world), watchdog_(watchdog), watcher_(watcher) {}

bool Lockstep::attempt(const char* operation, const std::function<void()>& work) {
  if (error_) return false;
  watchdog_.enter(operation, Watchdog::Work::alone);
  try {
    naming_rank(world_, work);
  } catch (const std::exception&) {
    error_ = std::current_exception();
  }
  return !error_;
}

std::vector<double> Lockstep::agree(std::vector<double> shares) {
  // After the shares come counts of ranks: with an error, asking to save, and for each reason.
  const std::size_t errors = shares.size();
  const std::size_t savers = errors + 1;
  const std::size_t reasons = errors + 2;
  shares.resize(reasons + kStopReasons);
  watchdog_.enter("looking for a STOP file", Watchdog::Work::alone);
  if (watcher_ != nullptr) shares[reasons + static_cast<std::size_t>(watcher_->poll())] = 1;
  shares[errors] = error_ ? 1 : 0;
  shares[savers] = std::exchange(save_asked_, false) ? 1 : 0;

  watchdog_.enter("sharing a step's results", Watchdog::Work::waiting);
  world_.all_reduce(shares, Combiner::sum);
  if (shares[errors] > 0) {
    world_.together([this] {
      if (error_) std::rethrow_exception(error_);
    });
  }
  save_agreed_ = shares[savers] > 0;
  for (int reason = kStopReasons - 1; reason > 0 && !stopping(); --reason) {
    if (shares[reasons + reason] > 0) stop_reason_ = static_cast<StopReason>(reason);
  }
  shares.resize(errors);
  return shares;
}

}  // namespace weft::train
