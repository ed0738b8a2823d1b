#include "weft/report/run_record.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"

namespace weft {
namespace {

using Json = nlohmann::ordered_json;

// Returns whether the line is sound.
bool add_line(RunRecord& record, const std::string& line) {
  // Copying a nested value recurses, and no line has any.
  if (std::ranges::count(line, '[') + std::ranges::count(line, '{') > 100) return false;
  const Json object = Json::parse(line, nullptr, false);
  const auto step = object.find("step");
  const auto split = object.find("split");
  if (step == object.end() || !step->is_number_unsigned() || split == object.end()) return false;
  const bool trains = *split == "train";
  if (!trains && *split != "test") return false;
  for (auto entry = object.begin(); entry != object.end(); ++entry) {
    if (entry == step || !(entry->is_number() || entry->is_null())) continue;
    auto measure = std::ranges::find(record.measures, entry.key(), &RunRecord::Measure::name);
    if (measure == record.measures.end()) measure = record.measures.insert(measure, {entry.key()});
    (trains ? measure->train : measure->test)
        .push_back({step->get<double>(), entry->is_null() ? std::nan("") : entry->get<double>()});
  }
  return true;
}

}  // namespace

const RunRecord::Measure& RunRecord::operator[](const std::string& name) const {
  static const Measure none;
  const auto found = std::ranges::find(measures, name, &Measure::name);
  return found == measures.end() ? none : *found;
}

RunRecord read_run_record(const std::filesystem::path& directory) {
  std::error_code ignored;
  if (!std::filesystem::is_directory(directory, ignored))
    throw InputError(directory.string(), "no such run directory");
  const std::string path = directory / "metrics.jsonl";
  std::ifstream file(path);
  RunRecord record;
  std::int64_t lines = 0;
  std::int64_t unsound = 0;
  std::int64_t first_unsound = 0;
  for (std::string line; std::getline(file, line);) {
    if (add_line(record, line)) {
      ++lines;
    } else if (file.eof() && line.starts_with('{')) {
      record.notes.emplace_back("The last line of metrics.jsonl is unfinished, and is left out.");
    } else if (++lines; unsound++ == 0) {
      first_unsound = lines;
    }
  }
  if (!file.eof())
    throw InputError(path, "cannot read it: " + std::generic_category().message(errno));
  if (unsound > 0 && unsound == lines)
    throw InputError(path, "no line is a JSON object with a 'step' and a 'split'");
  if (unsound > 0) {
    record.notes.push_back(fmt::format("Left out {} damaged line{} of metrics.jsonl, from line {}.",
                                       unsound, plural(unsound), first_unsound));
  }
  for (RunRecord::Measure& measure : record.measures) {
    std::ranges::stable_sort(measure.train, {}, &chart::Point::step);
    std::ranges::stable_sort(measure.test, {}, &chart::Point::step);
    const auto bad = std::ranges::find_if(
        measure.train, [](const chart::Point& point) { return std::isnan(point.value); });
    if (bad != measure.train.end())
      record.notes.push_back(
          fmt::format("'{}' is not finite at step {:.0f}.", measure.name, bad->step));
  }
  if (lines == 0) record.notes.emplace_back("No step has been logged yet.");
  return record;
}

}  // namespace weft
