#include "weft/report/run_page.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/compile/compiler.hpp"
#include "weft/deck/deck.hpp"
#include "weft/deck/tree.hpp"
#include "weft/report/markup.hpp"
#include "weft/report/profile_figures.hpp"
#include "weft/report/run_record.hpp"
#include "weft/report/survey_html.hpp"

namespace weft {
namespace {

namespace fs = std::filesystem;
using namespace markup;
using Points = std::vector<chart::Point>;

struct Run {
  std::string name;
  RunRecord record;
  std::string ranks{};  // these two are empty if the deck or the plan cannot be read
  std::optional<Index> batch{};
  std::string plan{};  // these two are HTML
  std::string profile{};
};

std::string faint(const std::string& text) {
  return R"(<p class="faint">)" + escape(text) + "</p>";
}

// From the comment that a job puts first in plan.yaml.
int ranks_of(const std::string& plan, const std::string& file) {
  constexpr int kMostRanks = 1 << 20;
  const std::string line = plan.substr(0, plan.find('\n'));
  const std::size_t at = line.find(" for ");
  int ranks = 0;
  if (line.starts_with('#') && at != std::string::npos)
    std::from_chars(line.data() + at + 5, line.data() + line.size(), ranks);
  if (ranks < 1 || ranks > kMostRanks)
    throw InputError(file, "its first line does not give the number of ranks");
  return ranks;
}

// Keeps what it has found when it throws.
void add_plan(Run& run, const fs::path& directory, const planner::Cluster& cluster,
              const OpTable& ops) {
  const std::string file = directory / "plan.yaml";
  const std::string text = deck::read_text(file, "plan");
  run.plan = "<pre>" + escape(text) + "</pre>";
  const int ranks = ranks_of(text, file);
  run.ranks = std::to_string(ranks);
  const Deck deck = read_deck({directory / "deck.yaml", file}, {}, ops);
  run.batch = deck.data.batch;
  if (deck.parallel.servers.asynchronous())
    run.record.notes.emplace_back(
        "Steps overlap, so times are sums over the workers, and rates are those of one.");
  planner::Estimator estimator(deck, ops, cluster, main_request(deck, ops));
  const Survey survey = survey_plan(estimator, ranks, 0);
  run.plan = faint(fmt::format("{} parameters, {:.4g} GFLOP in a step. Ranks are coloured by node, "
                               "with {} to a node as in the cluster description.",
                               survey.parameters, survey.flops / 1e9, cluster.devices_per_node)) +
             draw_meshes(survey) + draw_layers(survey) + run.plan;
}

Run read_run(const std::string& directory, const planner::Cluster& cluster, const OpTable& ops) {
  Run run{directory, read_run_record(directory)};
  while (run.name.size() > 1 && run.name.ends_with('/')) run.name.pop_back();
  if (run.name == ".") run.name = fs::current_path().filename();
  try {
    add_plan(run, directory, cluster, ops);
  } catch (const Error& error) {
    run.record.notes.push_back(std::string("The plan is not drawn: ") + error.what());
  }
  const fs::path profile = fs::path(directory) / "profile.json";
  try {
    run.profile = fs::exists(profile)
                      ? draw_profile(profile)
                      : faint("For the parts of a step, run with output.profile=true.");
  } catch (const InputError& error) {
    run.record.notes.push_back(std::string("The profile is not drawn: ") + error.what());
  }
  return run;
}

std::vector<double> durations(const Points& seconds) {
  std::vector<double> sound;
  for (const chart::Point& point : seconds) {
    if (point.value > 0) sound.push_back(point.value);
  }
  return sound;
}

std::string total_time(const Points& seconds) {
  double sum = 0;
  for (const double each : durations(seconds)) sum += each;
  return sum > 0 ? format_seconds(sum) : "none";
}

std::string last_of(const Points& points) {
  if (points.empty()) return "";
  const double value = points.back().value;
  return std::isfinite(value) ? fmt::format("{:.5g}", value) : "not finite";
}

// Those that get a chart under their own name.
std::vector<std::string> metrics_of(const std::vector<Run>& runs) {
  std::vector<std::string> names;
  for (const Run& run : runs) {
    for (const RunRecord::Measure& measure : run.record.measures) {
      const std::string& name = measure.name;
      if (name != "lr" && name != "seconds" && name != "samples" && !contains(names, name))
        names.push_back(name);
    }
  }
  return names;
}

std::string summary(const std::vector<Run>& runs) {
  std::vector<std::string> tested = metrics_of(runs);
  std::erase_if(tested, [&](const std::string& name) {
    return std::ranges::all_of(runs, [&](const Run& run) { return run.record[name].test.empty(); });
  });
  std::string heads =
      "<th>Run</th><th>Ranks</th><th>Batch</th><th>Step</th><th>Median time</th>"
      "<th>Samples/s</th><th>Loss</th>";
  for (const std::string& name : tested) heads += "<th>Test " + escape(name) + "</th>";
  std::string rows;
  for (int i = 0; i < length(runs); ++i) {
    const Run& run = runs[i];
    const Points& loss = run.record["loss"].train;
    std::vector<double> times = durations(run.record["seconds"].train);
    std::ranges::sort(times);
    const double median = times.empty() ? 0 : times[times.size() / 2];
    const double rate = median > 0 ? static_cast<double>(run.batch.value_or(0)) / median : 0;
    std::vector<std::string> cells{run.ranks,
                                   run.batch ? std::to_string(*run.batch) : "",
                                   fmt::format("{:.0f}", loss.empty() ? 0 : loss.back().step),
                                   median > 0 ? format_seconds(median) : "",
                                   rate > 0 ? fmt::format("{:.{}f}", rate, rate < 100 ? 2 : 0) : "",
                                   last_of(loss)};
    for (const std::string& name : tested) cells.push_back(last_of(run.record[name].test));
    rows += "<tr><td>" + (runs.size() > 1 ? key(colour(i), run.name) : escape(run.name)) + "</td>";
    for (const std::string& cell : cells) rows += R"(<td class="number">)" + cell + "</td>";
    rows += "</tr>";
  }
  return table(heads, rows);
}

std::string charts(const std::vector<Run>& runs) {
  const auto draw = [&](const std::string& title, const std::string& name, chart::Scale scale) {
    std::vector<chart::Curve> curves;
    for (int i = 0; i < length(runs); ++i) {
      const RunRecord::Measure& measure = runs[i].record[name];
      curves.push_back({runs[i].name + ", train", colour(i), false, measure.train});
      if (scale == chart::Scale::fitted)
        curves.push_back(
            {runs[i].name + ", test", colour(runs.size() > 1 ? i : 1), true, measure.test});
    }
    return chart::draw(title, curves, scale);
  };
  std::string html;
  for (const std::string& name : metrics_of(runs)) html += draw(name, name, chart::Scale::fitted);
  html += draw("learning rate", "lr", chart::Scale::from_zero);
  html += draw("steps a second", "seconds", chart::Scale::rate);
  if (html.empty()) return "";
  return "\n<h2>Curves</h2>" +
         faint(
             "By step. Training is solid, and the test set dashed with large dots. Where steps "
             "share a column, "
             "the line is their mean and the band their range. A cross marks a value that is not "
             "finite.") +
         R"(<div class="charts">)" + html + "</div>";
}

}  // namespace

RunPage run_page(const std::vector<std::string>& directories, const std::string& cluster,
                 const OpTable& ops) {
  const planner::Cluster machine =
      cluster.empty() ? planner::default_cluster() : planner::read_cluster(cluster);
  std::vector<Run> runs;
  runs.reserve(directories.size());
  for (const std::string& directory : directories)
    runs.push_back(read_run(directory, machine, ops));

  RunPage result;
  std::string body = summary(runs);
  std::string times;
  std::string plans;
  for (const Run& run : runs) {
    for (const std::string& note : run.record.notes)
      body += R"(<p class="note">)" + escape(result.warnings.emplace_back(run.name + ": " + note)) +
              "</p>";
    const std::string heading = runs.size() > 1 ? "<h3>" + escape(run.name) + "</h3>" : "";
    const RunRecord::Measure& seconds = run.record["seconds"];
    times += fmt::format("{}<p>Training steps: {}. Evaluations: {}.</p>{}\n", heading,
                         total_time(seconds.train), total_time(seconds.test), run.profile);
    if (!run.plan.empty()) plans += heading + run.plan;
  }
  body += charts(runs) + "\n<h2>Where the time went</h2>" + times;
  if (!plans.empty()) body += "<h2>Plan</h2>" + plans;
  result.html = page(runs.size() == 1 ? runs[0].name : fmt::format("{} runs", runs.size()), body);
  return result;
}

}  // namespace weft
