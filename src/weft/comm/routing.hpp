#pragma once

#include <string>
#include <vector>

#include "weft/base/collective.hpp"

namespace weft::comm {

class World;

struct Route {
  // Which of its group's communicators a collective takes. Gradient reductions take 1 and up in
  // turn, so that nothing on 0 queues behind them.
  int channel = 0;
  bool by_node = false;  // an all-reduce that works within each node first
};

// Applies `Traffic` to collectives, for any kind of network. The members of a group agree.
class Routing {
 public:
  // Throws AgreedInputError for a setting that is out of range.
  Routing(const World& world, const Traffic& traffic);

  // Takes one program's collectives in their order.
  std::vector<Route> route(const std::vector<Collective>& collectives);
  const std::vector<int>& nodes() const { return nodes_; }  // by rank
  // The settings that have not applied so far.
  std::vector<std::string> notes() const;

 private:
  const char* why_no_hierarchy() const;

  Traffic traffic_;
  std::vector<int> nodes_;
  bool reduces_gradients_ = false;
  bool uses_hierarchy_ = false;
};

}  // namespace weft::comm
