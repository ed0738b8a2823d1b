#pragma once

#include <exception>
#include <functional>
#include <vector>

#include "weft/train/stop.hpp"
#include "weft/train/watchdog.hpp"

namespace weft::comm {
class World;
}

namespace weft::train {

// World::together for input that all ranks read alike. An InputError that the root does not share,
// as when a file is missing on one node, names the rank.
void read_together(const comm::World& world, const std::function<void()>& read);

// Keeps the ranks of a loop in agreement with one small reduction per step. It carries the step's
// outputs, the requests to stop or to save, and whether any rank has met an error.
class Lockstep {
 public:
  // Without a `watcher` nothing asks the loop to stop.
  Lockstep(const comm::World& world, Watchdog& watchdog, StopWatcher* watcher);

  // Runs work that does not communicate, and returns whether it succeeded. If not, the rank has to
  // keep up with the others until the next `agree`, where all of them throw the error.
  bool attempt(const char* operation, const std::function<void()>& work);
  // Collective. Returns the sums of the `shares` over the ranks.
  std::vector<double> agree(std::vector<double> shares = {});

  // The same on all ranks. Once there is a reason, it stays.
  StopReason stop_reason() const { return stop_reason_; }
  bool stopping() const { return stop_reason_ != StopReason::none; }
  // If any rank asks, all find `save_agreed` true from the next `agree` until the one after.
  void ask_to_save() { save_asked_ = true; }
  bool save_agreed() const { return save_agreed_; }

  Watchdog& watchdog() const { return watchdog_; }

 private:
  const comm::World& world_;
  Watchdog& watchdog_;
  StopWatcher* watcher_;
  std::exception_ptr error_;
  StopReason stop_reason_ = StopReason::none;
  bool save_asked_ = false;
  bool save_agreed_ = false;
};

}  // namespace weft::train
