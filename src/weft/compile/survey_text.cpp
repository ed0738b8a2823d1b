#include <fmt/core.h>

#include <cctype>

#include "weft/base/names.hpp"
#include "weft/compile/survey.hpp"

namespace weft {
namespace {

// Writes the copies of a repeated block as one: `h.3.up` becomes `h.*.up`.
std::string without_indices(const std::string& text) {
  std::string general;
  for (std::size_t i = 0; i < text.size(); ++i) {
    general += text[i];
    std::size_t end = i + 1;
    while (text[i] == '.' && end < text.size() &&
           std::isdigit(static_cast<unsigned char>(text[end])) != 0)
      ++end;
    if (end == i + 1) continue;
    general += '*';
    i = end - 1;
  }
  return general;
}

// Aligned columns, in which rows that differ only in the indices of blocks are counted together.
class Table {
 public:
  // `named` lists the columns that hold names.
  void add(std::vector<std::string> cells, const std::vector<int>& named) {
    std::vector<std::string> general = cells;
    for (const int column : named) general[column] = without_indices(cells[column]);
    const auto same = std::ranges::find(rows_, general, &Row::general);
    if (same == rows_.end()) {
      rows_.push_back({std::move(cells), std::move(general)});
      return;
    }
    ++same->count;
    if (same->cells != cells) same->cells = same->general;
  }

  std::string text() const {
    if (rows_.empty()) return "  none\n";
    std::vector<std::size_t> widths(rows_[0].cells.size(), 0);
    for (const Row& row : rows_) {
      for (std::size_t c = 0; c < widths.size(); ++c)
        widths[c] = std::max(widths[c], row.cells[c].size());
    }
    std::string text;
    for (const Row& row : rows_) {
      text += row.count > 1 ? fmt::format("{:>5} x", row.count) : std::string(7, ' ');
      for (std::size_t c = 0; c < widths.size(); ++c)
        text += fmt::format(" {:<{}} ", row.cells[c], widths[c]);
      text.erase(text.find_last_not_of(' ') + 1) += '\n';
    }
    return text;
  }

 private:
  struct Row {
    std::vector<std::string> cells;
    std::vector<std::string> general;
    int count = 1;
  };

  std::vector<Row> rows_;
};

}  // namespace

std::string to_text(const Survey& survey) {
  const int ranks = survey.topology.ranks();
  std::string text = fmt::format("{} rank{}, {} parameters, {:.3f} GFLOP in a step\n", ranks,
                                 plural(ranks), survey.parameters, survey.flops / 1e9);
  for (const std::string& note : survey.notes) text += note + "\n";
  text += fmt::format("peak memory: {} on rank {} ({} of state, {} within a step)\n",
                      format_bytes(survey.fullest.peak_bytes()), survey.fullest_rank,
                      format_bytes(survey.fullest.state_bytes),
                      format_bytes(survey.fullest.arena_bytes));

  Table layouts;
  for (const Survey::NamedLayout& value : survey.values) {
    if (!value.is_source || contains(value.name, ':')) continue;
    layouts.add({value.name, to_string(value.shape),
                 to_string(value.layout, survey.topology.meshes[value.layout.mesh]),
                 to_string(value.local_shape)},
                {0});
  }
  text += fmt::format("\ninputs and state: shape, layout, shard of rank {}\n{}",
                      survey.program.rank, layouts.text());

  Table traffic;
  for (const Survey::Communication& entry : survey.communications) {
    const std::size_t more = entry.values.size() - 1;
    traffic.add({std::string(to_string(entry.role)), entry.kind, format_ranks(entry.ranks),
                 format_bytes(entry.bytes),
                 entry.values[0] + (more == 0 ? "" : fmt::format(" and {} more", more)),
                 entry.change, entry.cause},
                {4, 6});
  }
  return text + fmt::format("\ncommunication of rank {} in a step\n{}", survey.program.rank,
                            traffic.text());
}

}  // namespace weft
