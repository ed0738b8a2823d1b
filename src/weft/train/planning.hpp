#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "weft/compile/request.hpp"

namespace weft::comm {
class World;
}

namespace weft::train {

struct Planned {
  std::string yaml;                // for plan.yaml
  std::vector<std::string> notes;  // on the root
  double seconds = 0;              // predicted, for a step
  Index bytes = 0;                 // and for the fullest rank
};

// Collective. The root settles the deck's `parallel` section, and every rank takes the result.
// `cluster` is the file of a description, or empty. `earlier` is the plan.yaml of a run that
// resumes, or empty; a search that it records is not repeated for the same job.
Planned plan_job(Deck& deck, const OpTable& ops, const comm::World& world, const Request& request,
                 const std::string& cluster, const std::filesystem::path& earlier = {});

// For a job without a run directory: searches for a layout if the deck asks for one and there is a
// choice to make. Collective, and returns the notes.
std::vector<std::string> search_if_needed(Deck& deck, const OpTable& ops, const comm::World& world,
                                          const Request& request);

// The description that the environment names in WEFT_CLUSTER, or nothing.
std::string usual_cluster_file();

}  // namespace weft::train
