#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/shape.hpp"
#include "weft/train/events.hpp"
#include "weft/train/files.hpp"

namespace weft::train {

struct Measure {
  std::string name;
  double value = 0;
};

// One line of metrics.jsonl.
struct Record {
  Index step = 0;
  std::string split;
  std::vector<Measure> measures;

  double at(const std::string& name) const;
};

// At full precision. JSON has no NaN or infinity, so they are null.
std::string to_json(const Record& record);

// metrics.jsonl, and its copy for TensorBoard in a folder beside it.
class MetricsFile {
 public:
  // Keeps the complete lines of steps up to `step`, where the run goes on. A run that starts
  // afresh passes nothing, and keeps none.
  MetricsFile(const std::filesystem::path& path, std::optional<Index> step);

  // Whether an evaluation at that step is among them.
  bool evaluated() const { return evaluated_; }
  void append(const Record& record);
  // Before a checkpoint, which must not outlive the lines that lead up to it.
  void sync() const;

 private:
  bool evaluated_ = false;
  std::optional<OpenFile> file_;
  EventFiles events_;
};

}  // namespace weft::train
