#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "weft/partition/reshard.hpp"
#include "weft/sharding/completion.hpp"

namespace weft {

// A value in one layout.
struct Placed {
  ValueId value = kNone;
  Layout layout;
};

struct Step {
  enum class Kind : std::uint8_t {
    compute,
    move,    // one that communicates only starts here
    wait,    // for the move whose first output is `inputs[0]`
    decide,  // whether a region runs, by the condition `inputs[0]`, which every rank has
  };

  Kind kind = Kind::compute;
  NodeId node = kNone;  // that is computed, or for whose sake a value moves; kNone for an output
  Role role = Role::forward;
  Move move;
  std::vector<int> inputs;  // in Plan::placed; a bucket has several, and `move` is the first one's
  std::vector<int> outputs;
  bool gradient = false;  // reduces parameter gradients
  int guard = kNone;      // in Plan::placed, the condition without which all ranks skip this step
  int rows = kNone;       // in Plan::placed, the node's
};

// The program of the whole job, with every reshard explicit. Each rank runs its part of the steps
// in this one order, which is why no rank can wait for another in a cycle.
struct Plan {
  Graph graph;
  Topology topology;
  Sharding sharding;
  std::vector<Placed> placed;
  std::vector<Step> steps;
  std::vector<int> outputs;                  // in `placed`, one for each of the graph's
  std::vector<std::pair<int, int>> updates;  // state and its new value, in `placed`
  bool hierarchical = false;                 // of the all-reduces of gradients
  std::vector<std::string> labels;           // by value
};

// Orders the work of a graph whose layouts are complete. Nodes that nothing needs are left out, and
// so is their state unless `all_state`.
Plan distribute(Graph graph, Topology topology, Sharding sharding, const ParallelSettings& settings,
                bool all_state);

}  // namespace weft
