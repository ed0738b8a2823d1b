#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "weft/base/data_spec.hpp"
#include "weft/ir/graph.hpp"
#include "weft/nn/training.hpp"
#include "weft/sharding/settings.hpp"

namespace weft {

class OpTable;
struct ModelSpec;

struct DataSettings {
  Index batch = 1;
  bool shuffle = true;
  std::vector<SourceSpec> train;
  std::vector<SourceSpec> test;
  std::string where;
  std::vector<RaggedDim> ragged;
};

// The sizes in which the programs of one deck differ.
struct Extents {
  Index batch = 1;
  Shape padded;  // for each of DataSettings::ragged; empty for the longest of each

  Extents(Index rows, Shape of_ragged = {}) : batch(rows), padded(std::move(of_ragged)) {}
};

// An entry of a `train.loss` that has several.
struct LossTerm {
  std::string name;
  double weight = 1;
  std::string where;
};

// `train.init`: a path, or {file, strict, skip}.
struct InitSettings {
  std::string file;               // absolute, or empty
  bool strict = true;             // false accepts missing and extra names
  std::vector<std::string> skip;  // patterns of names that keep their fresh values
  std::string where;
};

struct TrainSettings {
  bool present = false;  // without the section, the deck is forward only
  std::string loss = "loss";
  std::vector<LossTerm> terms;  // if there are any, the loss is their sum; they are metrics too
  std::vector<std::string> metrics;
  Index steps = 0;   // 0 for no limit
  Index epochs = 0;  // 0 for no limit
  std::uint64_t seed = 0;
  DType precision = DType::f32;
  bool tf32 = false;        // a GPU may round the f32 operands of products to 10 bits
  bool cuda_graph = false;  // a GPU replays each step as a whole
  Index eval_every = 0;     // in steps; 0 evaluates only at the end
  nn::OptimizerSettings optimizer;
  nn::ScheduleSettings schedule;
  InitSettings init;
  std::string where;
};

// `output.profile`. Steps count from the start of a job.
struct ProfileSettings {
  bool on = false;
  Index warm_up = 1;  // steps that are left out
  Index traced = 3;   // steps after those that go into the trace
};

struct OutputSettings {
  std::string dir;
  Index log_every = 10;
  bool checkpoints = true;           // false for `checkpoint_every: never`
  Index checkpoint_steps = 0;        // 0 if by time
  double checkpoint_seconds = 1800;  // 0 if by steps
  int keep = 3;
  std::string keep_best;          // a test metric, or empty
  bool best_is_largest = false;   // by default only for an `accuracy` layer
  double time_limit_seconds = 0;  // 0 for none
  double stall_seconds = 1800;    // `stall_limit`; 0 turns the watchdog off
  ProfileSettings profile;
};

// A deck that has been read and checked, down to building its model once.
struct Deck {
  std::vector<InputSpec> inputs;
  std::shared_ptr<const ModelSpec> model;
  DataSettings data;
  TrainSettings train;
  ParallelSettings parallel;
  OutputSettings output;
  // After merging and overrides, with absolute paths. Reading it gives this deck again.
  std::string yaml;
};

// Reads decks, where a later one's sections replace an earlier one's, and applies overrides of the
// form key.path=value. Throws InputError.
Deck read_deck(const std::vector<std::string>& files, const std::vector<std::string>& overrides,
               const OpTable& ops);
// The same for a text, such as a checkpoint holds. Errors give `name` as the file. Relative paths
// start from the working directory.
Deck parse_deck(const std::string& yaml, const std::string& name,
                const std::vector<std::string>& overrides, const OpTable& ops,
                const std::vector<std::string>& later_files = {});

// The forward graph at these extents, with its layers and names but no outputs. For training it
// has dropout, batch statistics and the updates of buffers. Floats are f64 under that precision
// and otherwise f32. A loss or metric that is a mean over a number of targets also names that
// number, as `<layer>:count`. Names and the order of state do not depend on the arguments.
Graph build_model(const Deck& deck, const Extents& extents, bool training, const OpTable& ops);

// What defines the model, one line for each input and layer with its attributes resolved, as
// "<name>: <description>". `reshard` layers and initial values are no part of it.
std::vector<std::string> model_identity(const Deck& deck, const OpTable& ops);

// Each value as it is written, in lines such as "train.optimizer.lr: 0.05". Paths are left out, and
// so are variables that only paths use.
std::vector<std::string> written_values(const Deck& deck);

// The `parallel` section that reads back as these settings, as a whole deck file.
std::string to_yaml(const ParallelSettings& parallel);
// The way back. Errors give `name` as the file.
ParallelSettings parse_parallel(const std::string& yaml, const std::string& name);

}  // namespace weft
