#pragma once

#include <map>
#include <string>
#include <vector>

#include "weft/compile/request.hpp"
#include "weft/io/loader.hpp"
#include "weft/nn/training.hpp"
#include "weft/train/lockstep.hpp"
#include "weft/train/metrics.hpp"

namespace weft {
class Executable;
class Session;
}  // namespace weft

namespace weft::train {

// The values that a request fetches, by name.
using Outputs = std::map<std::string, double>;

// Runs one request on batches of a data set, with a program for each batch size. All collective.
class Runner {
 public:
  Runner(const Deck& deck, Session& session, Request request, const io::Dataset& dataset,
         Lockstep& lockstep);

  // Compiles ahead of time, so that a program that cannot be had fails before hours of work.
  void prepare(Index rows) { program(rows); }
  // Reads `next` meanwhile. The outputs are the same on all ranks.
  Outputs run(const io::Batch& batch, const io::Batch& next,
              const std::vector<nn::StepScalar>& scalars = {});

 private:
  struct Program {
    Executable* executable = nullptr;
    std::vector<io::InputBox> boxes;
  };

  const Program& program(Index rows);

  const Deck& deck_;
  Session& session_;
  Request request_;
  Lockstep& lockstep_;
  io::Loader loader_;
  std::map<Index, Program> programs_;
};

// The loss, called "loss" whatever its layer's name, and then the metrics.
std::vector<Measure> measures(const Deck& deck, const Outputs& outputs);

}  // namespace weft::train
