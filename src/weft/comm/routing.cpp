#include "weft/comm/routing.hpp"

#include <algorithm>
#include <map>

#include "weft/comm/agreed_error.hpp"
#include "weft/comm/schedule.hpp"
#include "weft/comm/world.hpp"

namespace weft::comm {

Routing::Routing(const World& world, const Traffic& traffic)
    : traffic_(traffic), nodes_(world.nodes()) {
  if (traffic.communicators < 1) throw AgreedInputError("communicators must be at least 1");
  if (traffic.ranks_per_node < 0) throw AgreedInputError("ranks_per_node cannot be negative");
  for (int rank = 0; traffic.ranks_per_node > 0 && rank < world.size(); ++rank) {
    nodes_[rank] = rank / traffic.ranks_per_node;
  }
}

// All members of a group see all of its collectives, so they count the same turns.
std::vector<Route> Routing::route(const std::vector<Collective>& collectives) {
  std::vector<Route> routes;
  routes.reserve(collectives.size());
  std::map<Group, int> turns;
  for (const Collective& collective : collectives) {
    const Group& group = collective.group;
    require(
        std::ranges::all_of(group, [&](int rank) { return rank >= 0 && rank < length(nodes_); }),
        "the members of a group are ranks of the job");
    Route& route = routes.emplace_back();
    if (!collective.gradient) continue;
    reduces_gradients_ = true;
    if (collective.kind == Collective::Kind::exchange) continue;
    route.channel = 1 + turns[group]++ % traffic_.communicators;
    route.by_node = traffic_.hierarchical && collective.kind == Collective::Kind::all_reduce &&
                    has_hierarchy(group, nodes_) && lie_alike(collective.twins, nodes_);
    uses_hierarchy_ = uses_hierarchy_ || route.by_node;
  }
  return routes;
}

std::vector<std::string> Routing::notes() const {
  std::vector<std::string> lines;
  if (const char* reason = why_no_hierarchy()) {
    lines.push_back(std::string("hierarchical all-reduce does not apply: ") + reason);
  }
  if (traffic_.communicators > 1 && nodes_.size() == 1) {
    lines.emplace_back("several communicators do not apply: there is one rank");
  }
  if (traffic_.ranks_per_node > 0 && !traffic_.hierarchical) {
    lines.emplace_back("ranks_per_node does not apply without hierarchical all-reduce");
  }
  return lines;
}

const char* Routing::why_no_hierarchy() const {
  if (!traffic_.hierarchical) return nullptr;
  const int node_count = *std::ranges::max_element(nodes_) + 1;
  if (node_count == 1) return "all ranks are on one node";
  if (node_count == length(nodes_)) return "each node has one rank";
  if (reduces_gradients_ && !uses_hierarchy_) {
    return "no all-reduce of this rank's gradients spans nodes and has two ranks on one";
  }
  return nullptr;
}

}  // namespace weft::comm
