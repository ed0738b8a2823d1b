#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

#include "weft/base/shape.hpp"
#include "weft/train/files.hpp"

namespace weft::train {

struct Record;

// The lines of metrics.jsonl as TensorBoard's event files, one file for each job.
class EventFiles {
 public:
  // Cuts the files of earlier jobs off after `step`, or empties them if there is none.
  EventFiles(std::filesystem::path folder, std::optional<Index> step);

  void append(const Record& record);
  void sync() const;

 private:
  std::filesystem::path folder_;
  Index first_step_;
  std::int64_t last_stamp_ = 0;   // in the names of the earlier files
  std::optional<OpenFile> file_;  // from the first record on, so an idle job leaves none
};

}  // namespace weft::train
