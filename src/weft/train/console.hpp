#pragma once

#include <iosfwd>
#include <string>

#include "weft/train/clock.hpp"
#include "weft/train/metrics.hpp"

namespace weft::train {

// What a person watching a run sees. All ranks call it alike, and one has the streams.
class Console {
 public:
  Console() = default;  // silent
  // On a `terminal`, a progress bar stays below the lines.
  Console(std::ostream& out, std::ostream& err, bool terminal);
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  ~Console();

  void say(const std::string& line);
  void warn(const std::string& line);
  // A step of a run of `total` is over. If `logged`, it gets a line, with the mean time of the
  // steps since the last one.
  void step(const Record& record, Index total, bool logged);
  void evaluation(const Record& record);

 private:
  void print(std::ostream* stream, const std::string& line);
  void erase_bar();
  void draw_bar(const Record& record, Index total);

  std::ostream* out_ = nullptr;
  std::ostream* err_ = nullptr;
  bool terminal_ = false;
  bool bar_shown_ = false;
  Stopwatch since_bar_;
  // Evaluations and saves count towards the estimate. The first step, which warms up, does not.
  Stopwatch since_first_step_;
  Index steps_ = 0;
  Index interval_steps_ = 0;
  double interval_seconds_ = 0;
};

}  // namespace weft::train
