#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "support/arrays.hpp"
#include "weft/runtime/session.hpp"

// Short training runs inside an MPI test. Every function here is collective over the whole job and
// gives the same answer on all of its ranks, so one launch on 8 ranks covers runs on 1 to 8.

namespace weft::test {

struct Trial {
  std::string deck;      // its text; data sources are never read
  int ranks = 1;         // the first of the job; the others sleep
  std::string parallel;  // unless empty, replaces that section, as in "{mesh: {dp: 2}, data: dp}"
  std::vector<std::string> overrides;  // applied after `parallel`
  int steps = 2;                       // 0 for a deck that is forward only
  std::vector<Index> batches;          // the steps' batch sizes in turn; by default `data.batch`
  std::vector<std::string> outputs;    // fetched in each step
  bool gradients = false;              // fetches every `<parameter>:grad` as well
  std::vector<std::string> evaluate;   // fetched by an evaluation that counts as one more step
  // The steps' inputs in turn. Any other is noise by name, step and global index, or for an integer
  // input is drawn from what its layers accept.
  std::vector<Arrays> feeds;
  Arrays state;  // initial values
  // Times noise, this is added to the other parameters, so that no bias is 0 and no scale is 1.
  double jitter = 0.1;
  Stress stress;
  // If set, it is handed each training step on each rank that takes part, and must call it once.
  std::function<void(const std::function<void()>&)> around_step;
};

struct StepOutcome {
  double loss = 0;
  double grad_norm = 0;
  Arrays outputs;  // the metrics too
};

struct Outcome {
  Arrays initial;  // all state before the first step
  std::vector<StepOutcome> steps;
  Arrays evaluation;
  Arrays state;  // at the end
  // For each state, the number of its elements that each rank holds.
  std::map<std::string, std::vector<Index>> held;
  std::vector<std::string> notes;
};

// Throws InputError if the deck or its layout is refused, and Error if replicas differ in any bit,
// if shards do not tile, or after any other agreed error. An error on some ranks alone aborts.
Outcome run(const Trial& trial);

// The same on one rank, with no `parallel` section and no stress.
Trial serial(Trial trial);

// Empty if they agree. The initial state must do so exactly.
std::string difference(const Outcome& actual, const Outcome& expected, Tolerance tolerance = {});

// Runs the trial and compares. An error is a failure too; the message gives the layout.
testing::AssertionResult gives(const Trial& trial, const Outcome& expected,
                               Tolerance tolerance = {});
testing::AssertionResult equals_serial(const Trial& trial, Tolerance tolerance = {});

struct Spread {
  int ranks = 1;
  std::string parallel;
};

// The trial under each of these layouts, against one serial run.
testing::AssertionResult equals_serial(const Trial& trial, const std::vector<Spread>& spreads,
                                       Tolerance tolerance = {});

}  // namespace weft::test
