#pragma once

#include <vector>

#include "weft/planner/search.hpp"
#include "weft/planner/shortlist.hpp"

namespace weft::planner {

// The model in the forms that the search reads.
struct Subject {
  explicit Subject(const Estimator& estimator);
  Subject(const Subject&) = delete;
  Subject& operator=(const Subject&) = delete;

  Graph model;
  Graph graph;
  Outline outline;
  Freedom freedom;
};

// The section with no layout of its own but a split of the batch over all ranks.
ParallelSettings data_parallel(const ParallelSettings& given, int ranks);

// Compiles the most promising plans for a number of ranks. Those that fit with a margin come first,
// by their time, and then the others by their memory. There is at least one.
std::vector<Contender> hold_contest(Estimator& estimator, const Subject& subject, int ranks,
                                    Index budget);

}  // namespace weft::planner
