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
  // Takes the `parallel` section as it stands, and searches nothing. The deck and the table must
  // outlive this.
  Compiler(const Deck& deck, const OpTable& ops, int ranks);

  const ParallelSettings& settings() const { return settings_; }
  const Topology& topology() const { return topology_; }
  // Lines that describe the layout, and settings that have no effect on these ranks.
  std::vector<std::string> notes() const;

  Plan plan(const Request& request);
  // Of a graph that the caller has made from the request's serial one, or for it.
  Plan plan(Graph graph, const Request& request);
  RankProgram program(const Plan& plan, int rank) const;

 private:
  const Deck& deck_;
  const OpTable& ops_;
  ParallelSettings settings_;
  Topology topology_;
  StateLayouts state_;
};

// The model with the pins of `settings`, and for training its backward pass and updates. The data
// axis has `replicas` ranks.
Graph serial_graph(const Deck& deck, const OpTable& ops, const ParallelSettings& settings,
                   const Request& request, int replicas = 1);

// Checks that the ranks' collectives fit together: those of all ranks, or in a very large job those
// of the first two on each mesh. Returns how many.
int verify_ranks(const Plan& plan);

// A training step, or for a deck that is forward only, the values that no layer reads.
Request main_request(const Deck& deck, const OpTable& ops);

}  // namespace weft
