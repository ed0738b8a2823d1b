#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "weft/report/chart.hpp"

namespace weft {

// The numbers in a run's metrics.jsonl.
struct RunRecord {
  struct Measure {
    std::string name;
    std::vector<chart::Point> train;  // by rising step; NaN for null
    std::vector<chart::Point> test;
  };

  std::vector<Measure> measures;   // in the order of the file
  std::vector<std::string> notes;  // on what is wrong with the file or the run

  // One with no points if there is none by that name.
  const Measure& operator[](const std::string& name) const;
};

// The file may be in the making. Throws InputError if it is missing or has only unsound lines.
RunRecord read_run_record(const std::filesystem::path& directory);

}  // namespace weft
