#include "weft/train/metrics.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "weft/base/error.hpp"

namespace weft::train {

double Record::at(const std::string& name) const {
  const auto found = std::ranges::find(measures, name, &Measure::name);
  require(found != measures.end(), "a record has the measure asked for");
  return found->value;
}

std::string to_json(const Record& record) {
  std::string line = fmt::format(R"({{"step": {}, "split": "{}")", record.step, record.split);
  for (const Measure& measure : record.measures) {
    line += fmt::format(", {}: {}", nlohmann::json(measure.name).dump(),
                        std::isfinite(measure.value) ? fmt::format("{}", measure.value) : "null");
  }
  return line + "}";
}

MetricsFile::MetricsFile(const std::filesystem::path& path, std::optional<Index> step)
    : events_(path.parent_path() / "tensorboard", step) {
  const std::string text = read_text(path).value_or("");
  std::string kept;
  std::size_t begin = 0;
  for (std::size_t end = text.find('\n'); step && end != std::string::npos;
       begin = end + 1, end = text.find('\n', begin)) {
    const std::string_view line(text.data() + begin, end + 1 - begin);
    auto object = nlohmann::json::parse(line, nullptr, false);
    if (!object.is_object() || !object["step"].is_number() || object["step"] > *step) continue;
    kept += line;
    if (object["step"] == *step && object["split"] == "test") evaluated_ = true;
  }
  if (kept.size() != text.size()) replace_text(path, kept);
  file_.emplace(path, O_WRONLY | O_CREAT | O_APPEND);
}

void MetricsFile::append(const Record& record) {
  file_->write(to_json(record) + "\n");
  events_.append(record);
}

void MetricsFile::sync() const {
  file_->sync();
  events_.sync();
}

}  // namespace weft::train
