#include "weft/report/survey_html.hpp"

#include <fmt/core.h>

#include <map>

#include "weft/base/names.hpp"
#include "weft/deck/deck.hpp"
#include "weft/report/markup.hpp"
#include "weft/report/plan_figures.hpp"
#include "weft/report/verdict.hpp"

namespace weft {
namespace {

using namespace markup;

std::string contenders(const planner::Decision& decision) {
  double slowest = 1e-12;
  double fullest = 1;
  for (const planner::Contender& each : decision.contenders) {
    slowest = std::max(slowest, each.estimate.seconds());
    fullest = std::max(fullest, static_cast<double>(each.estimate.peak.total()));
  }
  std::string rows;
  for (const planner::Contender& each : decision.contenders) {
    const planner::Estimate& estimate = each.estimate;
    const auto time = [&](int index, const char* name, double seconds) {
      return Part{colour(index), seconds / slowest,
                  fmt::format("{} {}", name, format_seconds(seconds))};
    };
    std::vector<Part> memory;
    for (int kind = 0; kind < planner::kMemoryKindCount; ++kind) {
      const Index bytes = estimate.peak.bytes.at(kind);
      memory.push_back(
          {colour(kind), static_cast<double>(bytes) / fullest,
           fmt::format("{} {}", planner::kMemoryKindNames.at(kind), format_bytes(bytes))});
    }
    rows += fmt::format(
        R"(<tr><td class="number">{}</td><td>{}</td><td class="number">{}</td><td>{}</td>)"
        R"(<td class="number">{}{}</td><td>{}</td></tr>)",
        standing_of(decision, each), escape(planner::summary_of(each.parallel)),
        format_seconds(estimate.seconds()),
        bar({time(6, "compute", estimate.compute), time(7, "communication", estimate.communication),
             time(5, "bubble", estimate.bubble)},
            "Time"),
        format_bytes(estimate.peak.total()), decision.fits(each) ? "" : ", too much",
        bar(memory, "Memory"));
  }
  std::string keys;
  for (int kind = 0; kind < planner::kMemoryKindCount; ++kind)
    keys += key(colour(kind), planner::kMemoryKindNames.at(kind));
  return table(R"(<th></th><th>Plan</th><th colspan="2">Step</th><th colspan="2">Peak memory</th>)",
               rows) +
         R"(<p><span class="key faint">Step:</span>)" + key(colour(6), "compute") +
         key(colour(7), "communication") + key(colour(5), "bubble") +
         R"(</p><p><span class="key faint">Memory:</span>)" + keys + "</p>";
}

}  // namespace

// The copies of a block that are laid out alike share a row.
std::string draw_layers(const Survey& survey) {
  std::map<std::string, const Survey::NamedLayout*> by_name;
  for (const Survey::NamedLayout& value : survey.values) by_name[value.name] = &value;
  struct Row {
    std::string name;
    std::string cells;
    std::vector<int> stages;
    int count = 0;
    int recomputed = 0;
  };
  std::vector<Row> rows;
  std::map<std::string, std::size_t> known;
  for (const Survey::LayerFacts& layer : survey.layers) {
    if (!by_name.contains(layer.name)) continue;
    std::string weights;
    for (const std::string& name : layer.weights) {
      const bool is_own = name.starts_with(layer.name + ".");
      weights +=
          fmt::format(R"(<span class="piece">{} {}</span>)", draw_layout(*by_name.at(name), survey),
                      escape(is_own ? name.substr(layer.name.size() + 1) : without_indices(name)));
    }
    const std::string cells =
        fmt::format(R"(<td>{}</td><td><span class="piece">{}</span></td><td>{}</td>)",
                    escape(layer.op), draw_layout(*by_name.at(layer.name), survey), weights);
    const auto [entry, is_new] = known.emplace(without_indices(layer.name) + cells, rows.size());
    if (is_new) rows.push_back({layer.name, cells});
    Row& row = rows[entry->second];
    if (++row.count > 1) row.name = without_indices(layer.name);
    row.recomputed += layer.recomputed ? 1 : 0;
    if (!contains(row.stages, layer.stage)) row.stages.push_back(layer.stage);
  }
  const bool staged =
      std::ranges::any_of(survey.layers, [](const auto& layer) { return layer.stage > 0; });
  std::string html;
  for (const Row& row : rows) {
    std::vector<std::string> remarks;
    if (row.count > 1) remarks.push_back(fmt::format("{} copies", row.count));
    const std::string stages = format_ranks(row.stages);
    if (staged) remarks.push_back("stage " + stages.substr(1, stages.size() - 2));
    if (row.recomputed > 0) remarks.push_back(fmt::format("{} recomputed", row.recomputed));
    html += fmt::format(
        R"(<tr><td><code>{}</code><br><small class="faint" style="white-space:nowrap">{}</small></td>{}</tr>)",
        escape(row.name), join(remarks, std::identity{}, "; "), row.cells);
  }
  std::string keys;
  for (const std::string& axis : splitting_axes(survey))
    keys += key(axis_colour(axis, survey), "split along " + axis);
  return "<p>" + keys + key("var(--line)", "whole") +
         R"(<span class="faint">A strip is a dim.</span></p>)" +
         table("<th>Layer</th><th>Op</th><th>Result</th><th>Weights</th>", html);
}

std::string draw_meshes(const Survey& survey) {
  const int stated = (survey.settings.mesh ? 1 : 0) + length(survey.settings.meshes);
  std::string html;
  for (int m = 1; m <= stated; ++m) html += draw_mesh(survey.topology.meshes[m], survey);
  return html;
}

std::string to_html(const Survey& survey, const std::string& name) {
  const int ranks = survey.topology.ranks();
  const planner::Estimate& estimate = survey.decision.chosen().estimate;
  std::string body =
      fmt::format("<p>{} parameters, {:.4g} GFLOP in a step. All times are simulated.</p>",
                  survey.parameters, survey.flops / 1e9);
  for (const std::string& line : verdict_lines(survey.decision, survey.cluster, ranks))
    body += R"(<p class="faint">)" + escape(line) + "</p>";
  body +=
      "\n<h2>Plans</h2>" + contenders(survey.decision) + "\n<h2>Mesh</h2>" + draw_meshes(survey);
  body += "\n<h2>Timeline</h2>" + draw_timeline(estimate);
  body += "\n<h2>Memory</h2>" + draw_memory(estimate, survey.decision.budget);
  body += "\n<h2>Layers</h2>" + draw_layers(survey);
  body += "\n<h2>As a deck</h2><pre>" + escape(to_yaml(survey.settings)) + "</pre>\n";
  return page(fmt::format("{} on {} rank{}", name, ranks, plural(ranks)), body);
}

}  // namespace weft
