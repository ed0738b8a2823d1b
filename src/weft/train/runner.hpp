#pragma once

#include <array>
#include <exception>
#include <map>
#include <string>
#include <vector>

#include "weft/compile/request.hpp"
#include "weft/io/loader.hpp"
#include "weft/nn/training.hpp"
#include "weft/train/lockstep.hpp"
#include "weft/train/metrics.hpp"
#include "weft/train/staging.hpp"

namespace weft {
class Executable;
class Session;
struct Timeline;
}  // namespace weft

namespace weft::train {

// The values that a request fetches, by name.
using Outputs = std::map<std::string, double>;

// Runs one request on batches of a data set, with a program for each batch size and bucket. All
// collective.
class Runner {
 public:
  Runner(const Deck& deck, Session& session, Request request, const io::Dataset& dataset,
         Lockstep& lockstep);

  // Compiles ahead of time, so that a program that cannot be had fails before hours of work.
  // Shorter buckets need less, and wait for their first batch.
  void prepare(Index rows) { program({.rows = rows}); }
  // Launches a batch, and reads `next` meanwhile. A second may start before the first is finished,
  // so that a GPU never waits for the host.
  void start(const io::Batch& batch, const io::Batch& next,
             const std::vector<nn::StepScalar>& scalars = {});
  // Waits for the earliest one in flight, and only then throws if its data was bad. The outputs are
  // the same on all ranks.
  Outputs finish();
  int in_flight() const { return static_cast<int>(started_ - finished_); }
  // Waits for those in flight, and forgets them. This does not communicate.
  void discard();
  // Of the program for that batch; see Executable::timeline.
  const Timeline* timeline(const io::Batch& batch) const;

 private:
  struct Program {
    Executable* executable = nullptr;
    std::vector<io::InputBox> boxes;
  };

  struct Flight {
    Staging staging;
    Executable* executable = nullptr;
    std::exception_ptr error;
  };

  using Key = std::tuple<Index, Shape, int>;  // rows, padded extents and Request::ramp

  Key key_of(const io::Batch& batch) const;
  const Program& program(const io::Batch& batch);
  void feed(Flight& flight, const Program& current, const io::Batch& batch, const io::Batch& next,
            const std::vector<nn::StepScalar>& scalars);

  const Deck& deck_;
  Session& session_;
  Request request_;
  Lockstep& lockstep_;
  io::Loader loader_;
  std::map<Key, Program> programs_;
  std::array<Flight, 2> flights_;
  std::size_t started_ = 0;
  std::size_t finished_ = 0;
};

// The loss, called "loss" whatever its layer's name, and then the metrics.
std::vector<Measure> measures(const Deck& deck, const Outputs& outputs);

}  // namespace weft::train
