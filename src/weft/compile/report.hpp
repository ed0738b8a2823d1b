#pragma once

#include <optional>
#include <string>

namespace weft {

struct Deck;
class OpTable;

struct ReportOptions {
  int ranks = 1;
  std::optional<int> rank;  // also prints this rank's programs
  bool json = false;
};

// What `weft plan` prints. Compiles and verifies the programs of all ranks; reads no data.
std::string plan_report(const Deck& deck, const OpTable& ops, const ReportOptions& options);

// The `parallel` section that runs on this many ranks, as a deck file.
std::string plan_yaml(const Deck& deck, const OpTable& ops, int ranks);

}  // namespace weft
