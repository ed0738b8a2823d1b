#include "weft/train/planning.hpp"

#include <fmt/core.h>

#include <cstdlib>

#include "weft/base/names.hpp"
#include "weft/calibrate/calibrate.hpp"
#include "weft/comm/world.hpp"
#include "weft/compile/compiler.hpp"
#include "weft/deck/deck.hpp"
#include "weft/planner/search.hpp"
#include "weft/report/verdict.hpp"
#include "weft/train/files.hpp"

namespace weft::train {
namespace {

// The first line of a searched plan. It changes with anything that the search was asked.
std::string heading(const Deck& deck, const OpTable& ops, const Request& request, int ranks) {
  const std::string question = fmt::format("{}{} {} {}", to_yaml(deck.parallel), request.batch,
                                           to_string(deck.train.precision),
                                           join(model_identity(deck, ops), std::identity{}));
  return fmt::format("# Searched for {} rank{} (job {:016x}).\n", ranks, plural(ranks),
                     stable_hash(question));
}

Planned plan_alone(const Deck& given, const OpTable& ops, int ranks, const Request& request,
                   const planner::Cluster& cluster, const std::filesystem::path& earlier) {
  Planned planned;
  Deck deck = given;
  // A mesh may say `rest`, so this is the only record of the number of ranks.
  planned.yaml = fmt::format("# Stated for {} rank{}.\n", ranks, plural(ranks));
  if (deck.parallel.search.on) {
    planned.yaml = heading(deck, ops, request, ranks);
    const std::string kept = earlier.empty() ? "" : read_text(earlier).value_or("");
    if (kept.starts_with(planned.yaml)) {
      deck.parallel = parse_parallel(kept, earlier.string());
      planned.notes.push_back("keeping the plan in " + earlier.string() +
                              "; delete that to search again");
    }
  }
  planner::Estimator estimator(deck, ops, cluster, request);
  const planner::Decision decision = planner::decide(estimator, ranks);
  for (std::string& line : verdict_lines(decision, cluster, ranks))
    planned.notes.push_back(std::move(line));
  deck.parallel = decision.chosen().parallel;
  planned.yaml += to_yaml(Compiler(deck, ops, ranks).settings());
  planned.seconds = decision.chosen().estimate.seconds();
  planned.bytes = decision.chosen().estimate.peak.total();
  return planned;
}

}  // namespace

Planned plan_job(Deck& deck, const OpTable& ops, const comm::World& world, const Request& request,
                 const std::string& cluster, const std::filesystem::path& earlier) {
  const planner::Cluster machine = calibrate::cluster_for_job(
      world, ops, cluster, deck.train.precision, deck.parallel.search.memory);
  Planned planned;
  world.together([&] {
    if (world.is_root()) planned = plan_alone(deck, ops, world.size(), request, machine, earlier);
  });
  planned.yaml = world.broadcast(planned.yaml);
  std::array<double, 2> figures{planned.seconds, static_cast<double>(planned.bytes)};
  world.all_reduce(figures, Combiner::max);
  planned.seconds = figures[0];
  planned.bytes = static_cast<Index>(figures[1]);
  if (deck.parallel.search.on)
    world.together([&] { deck.parallel = parse_parallel(planned.yaml, "the searched plan"); });
  return planned;
}

std::vector<std::string> search_if_needed(Deck& deck, const OpTable& ops, const comm::World& world,
                                          const Request& request) {
  // One rank without a budget has no choice that is worth a measurement.
  if (!deck.parallel.search.on || (world.size() == 1 && deck.parallel.search.memory <= 0))
    return {};
  return plan_job(deck, ops, world, request, usual_cluster_file()).notes;
}

std::string usual_cluster_file() {
  const char* file = std::getenv("WEFT_CLUSTER");
  return file == nullptr ? "" : file;
}

}  // namespace weft::train
