#include "weft/compile/report.hpp"

#include <fmt/core.h>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/compile/survey.hpp"
#include "weft/deck/deck.hpp"

namespace weft {

std::string plan_report(const Deck& deck, const OpTable& ops, const ReportOptions& options) {
  const int rank = options.rank.value_or(0);
  if (options.ranks < 1) throw InputError("a plan needs at least one rank");
  if (rank < 0 || rank >= options.ranks) {
    throw InputError(fmt::format("there is no rank {} among {} rank{}", rank, options.ranks,
                                 plural(options.ranks)));
  }
  const Survey survey = survey_plan(deck, ops, options.ranks, rank);
  if (options.json) return to_json(survey);
  return to_text(survey) + (options.rank ? "\n" + to_string(survey.program) : "");
}

std::string plan_yaml(const Deck& deck, const OpTable& ops, int ranks) {
  return to_yaml(Compiler(deck, ops, ranks).settings());
}

}  // namespace weft
