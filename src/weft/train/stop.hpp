#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "weft/train/clock.hpp"

namespace weft::train {

// From now on SIGUSR1, SIGTERM and SIGINT ask a run to stop instead of killing the process.
void catch_stop_signals();

enum class StopReason : std::uint8_t { none, time_limit, stop_file, sigusr1, sigterm, sigint };
constexpr int kStopReasons = 6;

std::string to_string(StopReason reason);

// One rank's view of whether to stop early. The ranks have to agree before they act on it.
class StopWatcher {
 public:
  // Only the `root` looks at the clock and for the file. A limit of 0 takes Slurm's, if any.
  StopWatcher(bool root, const std::filesystem::path& directory, double limit_seconds,
              Stopwatch since_start);

  StopReason poll();
  // The time limit leaves room for one more step and one save like the ones reported here.
  void step_begins();
  double step_ends();  // returns its seconds
  void save_took(double seconds);
  // Makes that two steps, since the next one has started by the time that the ranks agree to stop.
  void expect_look_ahead() { steps_to_stop_ = 2; }
  // Until a save has been timed.
  void expect_save_of(double bytes);
  // Removes the STOP file, so that the same command can resume.
  void acknowledge() const;

 private:
  bool root_;
  std::filesystem::path file_;
  Stopwatch since_start_;
  double limit_;
  std::optional<Stopwatch> in_step_;
  double step_seconds_ = 0;
  int steps_to_stop_ = 1;
  double save_seconds_ = 0;
  bool save_measured_ = false;
  double next_look_ = 0;
};

}  // namespace weft::train
