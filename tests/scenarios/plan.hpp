#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/base/shape.hpp"

// What `weft plan --json` says, as values.

namespace weft::test {

struct PlannedValue {
  std::string layout;   // as in "[dp, _, x+y]"
  std::string partial;  // as in "x+y", or empty
  Shape local_shape;
};

struct PlannedCollective {
  std::string kind;
  std::string role;
  std::vector<int> ranks;
  Index bytes = 0;
  std::vector<std::string> values;
};

// Empty members match anything.
struct Wanted {
  std::string kind;
  std::string role;
  std::vector<int> ranks;
  std::string value;
};

struct Plan {
  Index peak_bytes = 0;
  std::map<std::string, PlannedValue> values;
  std::vector<PlannedCollective> collectives;

  std::vector<PlannedCollective> find(const Wanted& wanted) const;
  int count(const Wanted& wanted) const { return length(find(wanted)); }
  Index bytes(const Wanted& wanted) const;
};

struct Job {
  std::string deck;
  int ranks = 1;
  std::string parallel;  // unless empty, replaces that section
  std::vector<std::string> overrides;
};

Plan plan(const Job& job, int rank = 0);
// The summary, with that rank's programs.
std::string plan_text(const Job& job, int rank = 0);
// The message with which the job is refused, or "accepted".
std::string refusal(const Job& job);

}  // namespace weft::test
