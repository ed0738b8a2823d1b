#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "weft/train/clock.hpp"

namespace weft {
struct Activity;
}

namespace weft::train {

// Ends the whole job with a message. It is called on another thread, and must not return.
using StallHandler = std::function<void(const std::string& message)>;

// Notices when this rank has made no progress for too long, and finds the rank that is to blame.
//
// A stalled job cannot be asked through MPI, so the ranks meet in the file system: each leaves a
// note that says whether it waits for others. Whoever does not wait, or leaves no note, is late.
class Watchdog {
 public:
  struct Settings {
    double stall_seconds = 0;  // 0 for never
    std::filesystem::path notes;
    int rank = 0;
    int ranks = 1;
    StallHandler on_stall;
  };

  enum class Work : std::uint8_t {
    alone,
    waiting,     // for other ranks
    collective,  // either, and there is no telling from outside
    start_up,    // collective, and given ten minutes even if the limit is shorter
  };

  Watchdog() = default;  // one that never barks
  // Watches the thread that constructs it.
  explicit Watchdog(Settings settings);

  // Progress: the rank starts something new. `operation` is a literal such as "reading data".
  void enter(const char* operation, Work work);

  // While this lives, a session's instructions count as progress too, and a fault of its network
  // ends the job.
  class Following {
   public:
    Following(Watchdog& watchdog, const Activity& activity) : watchdog_(watchdog) {
      watchdog_.follow(&activity);
    }
    Following(const Following&) = delete;
    Following& operator=(const Following&) = delete;
    ~Following() { watchdog_.follow(nullptr); }

   private:
    Watchdog& watchdog_;
  };

 private:
  void follow(const Activity* activity);
  void tick();
  void bark(bool spinning);

  Settings settings_;
  std::atomic<std::uint64_t> beats_{0};
  std::atomic<const char*> operation_{"starting"};
  std::atomic<Work> work_{Work::start_up};
  std::mutex mutex_;
  const Activity* activity_ = nullptr;

  // These belong to the ticking thread.
  pid_t thread_ = 0;  // the one watched
  std::uint64_t beats_seen_ = 0;
  double quiet_seconds_ = 0;
  double asleep_seconds_ = 0;  // of those
  std::optional<Ticker> ticker_;
};

}  // namespace weft::train
