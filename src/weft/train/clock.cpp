#include "weft/train/clock.hpp"

#include <fmt/core.h>

#include <cmath>

namespace weft::train {

void sleep_seconds(double seconds) {
  std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

std::string format_duration(double seconds) {
  if (seconds < 0.01) return fmt::format("{:.2f} ms", seconds * 1000);
  if (seconds < 1) return fmt::format("{:.1f} ms", seconds * 1000);
  if (seconds < 60) return fmt::format("{:.1f} s", seconds);
  const long long whole = std::llround(seconds);
  if (whole < 3600) return fmt::format("{}m {:02}s", whole / 60, whole % 60);
  return fmt::format("{}h {:02}m", whole / 3600, whole / 60 % 60);
}

Ticker::Ticker(double period_seconds, std::function<void()> tick)
    : thread_([this, period_seconds, tick = std::move(tick)] {
        const std::chrono::duration<double> period(period_seconds);
        std::unique_lock lock(mutex_);
        while (!wake_.wait_for(lock, period, [this] { return ending_; })) tick();
      }) {}

Ticker::~Ticker() {
  {
    const std::lock_guard lock(mutex_);
    ending_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

}  // namespace weft::train
