#include <algorithm>
#include <cmath>
#include <numbers>

#include "weft/nn/training.hpp"

namespace weft::nn {
namespace {

double ratio(Index a, Index b) { return static_cast<double>(a) / static_cast<double>(b); }

double decayed(double lr, const ScheduleSettings& schedule, Index step, Index run_steps) {
  using Kind = ScheduleSettings::Kind;
  const Index elapsed = std::max<Index>(0, step - 1 - schedule.warmup);
  if (schedule.kind == Kind::cosine) {
    const Index span = (schedule.length > 0 ? schedule.length : run_steps) - schedule.warmup;
    const double progress = std::min(1.0, ratio(elapsed, std::max<Index>(span, 1)));
    return schedule.min_lr +
           (lr - schedule.min_lr) * (1 + std::cos(std::numbers::pi * progress)) / 2;
  }
  if (schedule.kind == Kind::exponential) {
    const double periods = ratio(elapsed, schedule.every);
    return lr * std::pow(schedule.gamma, schedule.staircase ? std::floor(periods) : periods);
  }
  if (schedule.kind == Kind::piecewise) {
    const auto passed = std::count_if(schedule.boundaries.begin(), schedule.boundaries.end(),
                                      [&](Index boundary) { return step > boundary; });
    return schedule.values.empty() ? lr * std::pow(schedule.gamma, static_cast<double>(passed))
                                   : schedule.values[passed];
  }
  return lr;
}

}  // namespace

double learning_rate(const OptimizerSettings& optimizer, const ScheduleSettings& schedule,
                     Index step, Index run_steps) {
  const double warmth = step < schedule.warmup ? ratio(step, schedule.warmup) : 1;
  return warmth * decayed(optimizer.lr, schedule, step, run_steps);
}

}  // namespace weft::nn
