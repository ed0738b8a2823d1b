#pragma once

#include <string>
#include <vector>

#include "weft/compile/compiler.hpp"

namespace weft {

// What `weft plan` has to say about a deck, seen from one rank.
struct Survey {
  struct NamedLayout {
    std::string name;
    Shape shape;
    Layout layout;
    Shape local_shape;  // all zeros on a rank outside the mesh
    bool is_source = false;
  };

  struct Communication {
    std::string kind;  // of a collective, or "send" or "recv"
    Role role = Role::forward;
    std::vector<int> ranks;  // the group, or the sender and the receiver
    Index bytes = 0;
    std::vector<std::string> values;
    std::string change;  // the layouts before and after
    std::string cause;   // the layers that make and need the value
  };

  ParallelSettings settings;
  Topology topology;
  std::vector<std::string> notes;
  Index parameters = 0;
  double flops = 0;  // of a step, not counting recomputation
  int fullest_rank = 0;
  MemoryPlan fullest;
  std::vector<NamedLayout> values;
  std::vector<Communication> communications;
  Program program;
};

// Compiles and verifies the programs of all ranks, those of one form once.
Survey survey_plan(const Deck& deck, const OpTable& ops, int ranks, int rank);

std::string to_text(const Survey& survey);
std::string to_json(const Survey& survey);

}  // namespace weft
