#pragma once

#include <deque>
#include <map>
#include <optional>

#include "weft/base/shape.hpp"

namespace weft::train {

// Deals out a stretch of steps to the workers that ask, in the order of their asking.
//
// Staleness is bounded by holding steps back, so no gradient is thrown away. A worker reads a state
// that has at least the steps which were complete when its own was dealt. At worst all others that
// are dealt before it returns get applied first, so their number is what is limited.
class Dispatcher {
 public:
  struct Deal {
    int worker = 0;
    Index step = 0;
  };

  // The steps from `done` + 1 to `last`.
  Dispatcher(int workers, Index done, Index last, std::optional<Index> max_staleness);

  // All servers have applied the worker's step, if it had one, and it waits for another.
  void ask(int worker);
  // No more steps are dealt, but for the first: every stretch gets somewhere.
  void halt();
  std::optional<Deal> deal();

  // Every worker waits, and none will get a step.
  bool over() const { return dealt_ == last_ && length(waiting_) == workers_; }
  Index dealt() const { return dealt_; }

 private:
  int workers_;
  Index first_;
  Index last_;
  Index dealt_;
  Index complete_;
  std::optional<Index> max_staleness_;
  std::deque<int> waiting_;
  std::map<int, Index> complete_at_start_;  // of each worker that has a step
};

}  // namespace weft::train
