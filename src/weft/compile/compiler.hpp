#pragma once

#include <string>
#include <vector>

#include "weft/compile/request.hpp"
#include "weft/partition/plan.hpp"
#include "weft/partition/program.hpp"
#include "weft/passes/memory.hpp"

namespace weft {

struct RankProgram {
  Program program;
  MemoryPlan memory;
};

// Takes a deck to the program of any rank. Its first plan fixes the layouts of the state.
class Compiler {
 public:
  // Settles what the `parallel` section leaves open. The deck and the table must outlive this.
  Compiler(const Deck& deck, const OpTable& ops, int ranks);

  const ParallelSettings& settings() const { return settings_; }
  const Topology& topology() const { return topology_; }
  // Lines that describe the layout, and settings that have no effect on these ranks.
  const std::vector<std::string>& notes() const { return notes_; }

  Plan plan(const Request& request);
  RankProgram program(const Plan& plan, int rank) const;

 private:
  Graph serial_graph(const Request& request) const;
  void describe();

  const Deck& deck_;
  const OpTable& ops_;
  ParallelSettings settings_;
  Topology topology_;
  std::vector<std::string> notes_;
  StateLayouts state_;
};

// Checks that the ranks' collectives fit together.
void verify_all_ranks(const Plan& plan);

// A training step, or for a deck that is forward only, the values that no layer reads.
Request main_request(const Deck& deck, const OpTable& ops);

}  // namespace weft
