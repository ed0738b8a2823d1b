#pragma once

#include <array>
#include <cstdint>
#include <vector>

#include "weft/planner/grid.hpp"
#include "weft/planner/outline.hpp"
#include "weft/planner/transfer_time.hpp"

// Prices layouts from shapes alone, without compiling. That is rougher than an Estimator, and
// thousands of times faster.
namespace weft::planner {

// For each axis of a grid, the dim of a value that it splits, or one of these.
using Spread = std::array<int, kMaxAxes>;
constexpr int kWhole = -1;
constexpr int kPartial = -2;

// Seconds and bytes on one rank.
struct Cost {
  // For each micro-batch.
  double forward = 0;
  double backward = 0;
  // Of transfers that computing can hide. A unit's cost has only what it does not.
  double forward_background = 0;
  double backward_background = 0;
  // Once in a step.
  double last_background = 0;  // that only the last backward pass can hide
  double update = 0;

  double lasting = 0;   // state and gradients
  double kept = 0;      // for each micro-batch in flight
  double boundary = 0;  // the same, under recomputation
  double working = 0;   // while this unit runs

  void add(const Cost& other);
};

// What is left of a transfer in the background after so much computing.
double exposed(double background, double computing);

// A unit under one choice.
struct LaidOut {
  Choice choice{};
  std::vector<Spread> made;                // by tensor
  std::vector<std::vector<Spread>> reads;  // by operation and operand
  std::array<Cost, 4> costs;               // by ZeRO stage
};

class Pricer {
 public:
  // The arguments must outlive this.
  Pricer(const Outline& outline, const Cluster& cluster, const Grid& grid, int micro_batches);

  LaidOut lay_out(const Outline::Unit& unit, const Choice& choice) const;
  // Of one micro-batch's piece of a tensor, on one rank.
  double bytes(const Outline::Unit& unit, int tensor, const Spread& spread) const;
  double move_seconds(const Outline::Unit& unit, int tensor, Spread from, const Spread& to) const;
  // From one stage of the pipeline to the next.
  TransferTime hand_over(double bytes) const;

 private:
  using Axes = std::array<bool, kMaxAxes>;

  double extent(Index size, bool is_batch, int parts) const;
  Choice factors_of(const Outline::Unit& unit, const Outline::Operation& op,
                    const Choice& choice) const;
  bool is_pinned(const Outline::Operation& op) const;
  double kernel_seconds(const Outline::Unit& unit, const Outline::Operation& op,
                        const Choice& factors, const std::vector<Spread>& slots) const;
  double fetch_seconds(const Outline::Unit& unit, const Outline::Operation& op, int slot,
                       const LaidOut& so_far, const Choice& factors) const;
  Cost parameter_cost(const Outline::Unit& unit, const Outline::Parameter& parameter,
                      const LaidOut& laid_out, const Axes& summed, int zero) const;
  TransferTime transfer(Collective::Kind kind, double bytes, const Axes& axes) const;
  double copy_seconds(double bytes) const;
  int parts(const Axes& axes) const;

  const Outline& outline_;
  const Cluster& cluster_;
  const Grid& grid_;
  int micro_batches_;
  Index rows_;  // of a micro-batch
  Terms map_prices_;
  double lateness_ = 0;
};

}  // namespace weft::planner
