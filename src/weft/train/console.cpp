#include "weft/train/console.hpp"

#include <fmt/core.h>

#include <ostream>

namespace weft::train {
namespace {

constexpr Index kBarWidth = 24;
constexpr double kRedrawSeconds = 0.1;

std::string describe(const Record& record) {
  std::string text;
  for (const Measure& measure : record.measures) {
    if (measure.name == "seconds" || measure.name == "samples") continue;
    text += fmt::format("  {} {:.6g}", measure.name, measure.value);
  }
  return text;
}

}  // namespace

Console::Console(std::ostream& out, std::ostream& err, bool terminal)
    : out_(&out), err_(&err), terminal_(terminal) {}

Console::~Console() { erase_bar(); }

void Console::say(const std::string& line) { print(out_, line); }

void Console::warn(const std::string& line) { print(err_, "warning: " + line); }

void Console::step(const Record& record, Index total, bool logged) {
  if (out_ == nullptr) return;
  if (steps_++ == 0) since_first_step_ = {};
  ++interval_steps_;
  interval_seconds_ += record.at("seconds");
  if (logged) {
    say(fmt::format("step {}/{}{}  {}/step", record.step, total, describe(record),
                    format_duration(interval_seconds_ / static_cast<double>(interval_steps_))));
    interval_steps_ = 0;
    interval_seconds_ = 0;
  }
  if (terminal_ && (!bar_shown_ || since_bar_.seconds() >= kRedrawSeconds)) draw_bar(record, total);
}

void Console::evaluation(const Record& record) {
  say(fmt::format("test at step {}{}  ({} samples in {})", record.step, describe(record),
                  record.at("samples"), format_duration(record.at("seconds"))));
}

void Console::print(std::ostream* stream, const std::string& line) {
  if (stream == nullptr) return;
  erase_bar();
  *stream << line + "\n" << std::flush;
}

void Console::erase_bar() {
  if (bar_shown_) *out_ << "\r\033[K" << std::flush;
  bar_shown_ = false;
}

void Console::draw_bar(const Record& record, Index total) {
  const double pace = steps_ > 1 ? since_first_step_.seconds() / static_cast<double>(steps_ - 1)
                                 : record.at("seconds");
  const double done = static_cast<double>(record.step) / static_cast<double>(total);
  *out_ << fmt::format("\r[{:<{}}] {:3.0f}%  {}/{}  loss {:.4g}  ETA {}\033[K",
                       std::string(static_cast<std::size_t>(done * kBarWidth), '#'), kBarWidth,
                       100 * done, record.step, total, record.at("loss"),
                       format_duration(pace * static_cast<double>(total - record.step)))
        << std::flush;
  bar_shown_ = true;
  since_bar_ = {};
}

}  // namespace weft::train
