#pragma once

#include <string>
#include <vector>

#include "weft/base/shape.hpp"

namespace weft {

// One of the programs that a deck can be compiled to. What its outputs and updates do not need is
// left out, inputs included.
struct Request {
  bool training = false;
  Index batch = 1;
  // Names of values to fetch: layers, `<layer>:count`, `<parameter>:grad`, `:grad_norm`.
  // A ragged value comes with zeros for padding, and has `<name>:lengths`.
  std::vector<std::string> outputs;
  Shape padded;  // as in Extents
  int ramp = 0;  // under compression, the stages that the sparsity has yet to climb

  bool operator==(const Request&) const = default;
};

struct Deck;
class OpTable;

// A training step that fetches the loss, `:grad_norm` and the metrics.
Request training_request(const Deck& deck, Index batch);
// Request::ramp for a step, counted from 1.
int ramp_at(const Deck& deck, Index step);
constexpr int kRampStages = 4;

// The loss and the metrics, each with its `:count` where the model has one.
Request evaluation_request(const Deck& deck, Index batch, const OpTable& ops);

}  // namespace weft
