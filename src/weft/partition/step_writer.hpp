#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "weft/partition/plan.hpp"

namespace weft {

// Why a value moves.
struct Cause {
  NodeId node = kNone;
  Role role = Role::forward;
  bool gradient = false;
  int guard = kNone;  // as in Step
};

// Appends steps to a plan and decides when communication starts and ends: it waits for a move only
// when its result is read, packs small gradients into buckets and fetches parameters ahead.
class StepWriter {
 public:
  StepWriter(Plan& plan, const ParallelSettings& settings) : plan_(plan), settings_(settings) {}

  int declare(ValueId value, Layout layout);
  void write(Step step);
  // Returns the result.
  int move(int source, Move move, const Cause& cause);
  void finish();

 private:
  struct Bucket {
    Step step;
    Index bytes = 0;
  };

  bool add_to_bucket(const Step& step);
  void flush(std::size_t bucket);
  void await(int placed);
  void prefetch_parameters();

  Plan& plan_;
  const ParallelSettings& settings_;
  std::vector<Bucket> buckets_;
  std::map<int, std::vector<int>> in_flight_;  // for each result, all results of its move
  std::map<int, std::deque<int>> scattering_;  // by mesh, gradients whose whole is still held
};

}  // namespace weft
