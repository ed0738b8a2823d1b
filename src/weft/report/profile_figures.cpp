#include "weft/report/profile_figures.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <nlohmann/json.hpp>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/report/markup.hpp"

namespace weft {
namespace {

using namespace markup;
using Json = nlohmann::json;

constexpr std::size_t kMostRanks = 16;
constexpr std::size_t kMostRows = 12;

// The keys of a rank's `seconds`, and what the page calls them.
constexpr std::array<std::pair<const char*, const char*>, 6> kParts{
    {{"kernels", "kernels"},
     {"start", "starting collectives"},
     {"wait", "waiting"},
     {"poll", "polling"},
     {"data", "data"},
     {"results", "results"}}};

double seconds_of(const Json& rank, const char* part) { return rank.at("seconds").at(part); }

double share_of(double part, double whole) {
  return whole > 0 ? std::clamp(part / whole, 0.0, 1.0) : 0;
}

std::string draw_ranks(const std::vector<const Json*>& ranks) {
  double longest = 0;
  for (const Json* rank : ranks) longest = std::max(longest, seconds_of(*rank, "step"));
  std::string rows;
  for (const Json* rank : ranks) {
    std::vector<Part> parts;
    for (const auto& [part, name] : kParts) {
      const double seconds = seconds_of(*rank, part);
      parts.push_back({colour(static_cast<int>(parts.size())), share_of(seconds, longest),
                       fmt::format("{} {}", name, format_seconds(seconds))});
    }
    rows +=
        fmt::format(R"(<tr><td>{}</td><td>{}</td><td class="number">{}</td><td>{}</td></tr>)",
                    rank->at("rank").get<int>(), escape(rank->at("host").get<std::string>()),
                    format_seconds(seconds_of(*rank, "step")), bar(parts, "Parts of a step", 600));
  }
  std::string keys;
  for (std::size_t i = 0; i < kParts.size(); ++i)
    keys += key(colour(static_cast<int>(i)), kParts[i].second);
  return table(R"(<th>Rank</th><th>Host</th><th colspan="2">Step</th>)", rows) + "<p>" + keys +
         "</p>";
}

std::string draw_costliest(const Json& rank) {
  std::vector<std::pair<Part, double>> costs;  // with their seconds
  for (const auto& [list, index] : {std::pair{"ops", 0}, {"collectives", 2}}) {
    for (const Json& total : rank.at(list)) {
      const double seconds = total.at("seconds").get<double>() + total.value("start_seconds", 0.0);
      const std::string name = fmt::format("{} {} {}", total.value("kernel", ""),
                                           total.value("role", ""), total.value("layer", ""));
      costs.push_back(
          {{colour(index), share_of(seconds, seconds_of(rank, "step")), name}, seconds});
    }
  }
  std::ranges::stable_sort(costs, std::greater{}, &std::pair<Part, double>::second);
  costs.resize(std::min(costs.size(), kMostRows));
  std::string rows;
  for (const auto& [part, seconds] : costs) {
    rows += fmt::format(
        R"(<tr><td><code>{}</code></td><td class="number">{}</td><td class="number">{:.1f}%</td><td>{}</td></tr>)",
        escape(part.tip), format_seconds(seconds), 100 * part.share,
        bar({{part.colour, share_of(seconds, costs[0].second), ""}}, "Time", 400));
  }
  return table(fmt::format(R"(<th>Costliest on rank {}</th><th colspan="3">In a step</th>)",
                           rank.at("rank").get<int>()),
               rows);
}

}  // namespace

std::string draw_profile(const std::filesystem::path& file) {
  try {
    // Every rank's instructions are most of the file.
    const auto wanted = [](int, Json::parse_event_t event, const Json& value) {
      return event != Json::parse_event_t::key || value != "programs";
    };
    const Json profile = Json::parse(std::ifstream(file), wanted);
    std::vector<const Json*> ranks;
    for (const Json& rank : profile.at("ranks")) ranks.push_back(&rank);
    if (ranks.empty()) throw InputError(file.string(), "it lists no rank");
    std::ranges::stable_sort(ranks, std::greater{},
                             [](const Json* rank) { return seconds_of(*rank, "kernels"); });
    const std::size_t count = ranks.size();
    if (count > kMostRanks)
      ranks.erase(ranks.begin() + kMostRanks / 2, ranks.end() - kMostRanks / 2);
    const auto steps = profile.at("steps").get<std::int64_t>();
    return fmt::format(
               R"(<p class="faint">The mean of {} profiled step{}, the busiest rank first{}.</p>)",
               steps, plural(steps),
               count > kMostRanks
                   ? fmt::format("; {} in the middle are left out", count - kMostRanks)
                   : "") +
           draw_ranks(ranks) + draw_costliest(*ranks[0]);
  } catch (const Json::exception& error) {
    throw InputError(file.string(), std::string("it is damaged or unfinished: ") + error.what());
  }
}

}  // namespace weft
