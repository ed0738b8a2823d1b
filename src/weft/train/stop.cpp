#include "weft/train/stop.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <limits>

namespace weft::train {
namespace {

std::atomic<StopReason> signalled{StopReason::none};
static_assert(decltype(signalled)::is_always_lock_free, "a signal handler writes it");

// Each look for the file is a request to the metadata server that the whole cluster shares.
constexpr double kLookSeconds = 0.25;
// Slurm's end is a hard one, and leaving MPI and asking for a requeue take time too.
constexpr double kSlurmReserveSeconds = 10;
// A slow file system.
constexpr double kAssumedBytesPerSecond = 100e6;
constexpr double kSafetyFactor = 1.5;

void on_signal(int number) {
  if (number == SIGUSR1) signalled = StopReason::sigusr1;
  if (number == SIGTERM) signalled = StopReason::sigterm;
  if (number == SIGINT) signalled = StopReason::sigint;
}

double seconds_left_in_slurm_job() {
  const char* text = std::getenv("SLURM_JOB_END_TIME");
  const double end = text == nullptr ? 0 : std::strtod(text, nullptr);
  if (end <= 0) return std::numeric_limits<double>::infinity();
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  return end - now.count() - kSlurmReserveSeconds;
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigemptyset(&action.sa_mask);
  for (const int number : {SIGUSR1, SIGTERM, SIGINT}) sigaction(number, &action, nullptr);
}

std::string to_string(StopReason reason) {
  constexpr std::array<const char*, kStopReasons> kNames{
      "nothing", "the time limit", "the STOP file", "SIGUSR1", "SIGTERM", "SIGINT"};
  return kNames.at(static_cast<std::size_t>(reason));
}

StopWatcher::StopWatcher(bool root, const std::filesystem::path& directory, double limit_seconds,
                         Stopwatch since_start)
    : root_(root),
      file_(directory / "STOP"),
      since_start_(since_start),
      limit_(limit_seconds > 0 ? limit_seconds
                               : since_start.seconds() + seconds_left_in_slurm_job()) {}

StopReason StopWatcher::poll() {
  if (const StopReason reason = signalled; reason != StopReason::none || !root_) return reason;
  const double now = since_start_.seconds();
  if (now >= next_look_) {
    std::error_code ignored;
    if (std::filesystem::exists(file_, ignored)) return StopReason::stop_file;
    next_look_ = now + kLookSeconds;
  }
  // A job takes at least one step, or a chain of short jobs might never get anywhere.
  const double step = std::max(step_seconds_, in_step_ ? in_step_->seconds() : 0);
  const bool late =
      step > 0 && now + kSafetyFactor * (steps_to_stop_ * step + save_seconds_) >= limit_;
  return late ? StopReason::time_limit : StopReason::none;
}

void StopWatcher::step_begins() { in_step_.emplace(); }

// A slow step is remembered for a while, but the first one, which warms up, not for ever.
double StopWatcher::step_ends() {
  const double seconds = in_step_->seconds();
  in_step_.reset();
  step_seconds_ = std::max(seconds, 0.9 * step_seconds_);
  return seconds;
}

void StopWatcher::save_took(double seconds) {
  save_seconds_ = save_measured_ ? std::max(save_seconds_, seconds) : seconds;
  save_measured_ = true;
}

void StopWatcher::expect_save_of(double bytes) { save_seconds_ = bytes / kAssumedBytesPerSecond; }

void StopWatcher::acknowledge() const {
  std::error_code ignored;
  if (root_) std::filesystem::remove(file_, ignored);
}

}  // namespace weft::train
