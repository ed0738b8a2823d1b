#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

#include "weft/base/shape.hpp"

namespace weft {
class OpTable;
namespace comm {
class World;
}
}  // namespace weft

// One function for each command. All are collective, write to `out` on rank 0 alone, and return
// normally on success. `predict` and `generate` need a live kernels::Device. Wherever a model is
// named, a checkpoint or a run directory (its latest.h5) will do too.
namespace weft::inference {

// weft export SOURCE --to FILE [--inputs NAME,...] [--outputs NAME,...]
struct ExportOptions {
  std::string source;
  std::string to;                    // .h5 or .safetensors
  std::vector<std::string> inputs;   // by default those that the outputs need
  std::vector<std::string> outputs;  // by default the predictions that feed the loss
};

void export_model(const ExportOptions& options, const OpTable& ops, const comm::World& world,
                  std::ostream& out);

// weft predict MODEL ARGUMENT... --to FILE [--outputs NAME,...] [--batch N]
struct PredictOptions {
  std::string model;
  // As typed: NAME=FILE or NAME=FILE.h5:/dataset for each input, overrides key.path=value, and
  // decks with a `parallel` section.
  std::vector<std::string> arguments;
  std::string to;
  std::vector<std::string> outputs;  // by default the model's
  Index batch = 0;                   // 0 for the deck's
};

void predict(const PredictOptions& options, const OpTable& ops, const comm::World& world,
             std::ostream& out);

// weft generate MODEL --prompt TEXT [--length N] [--temperature T] [--top-k K] [--seed S]
struct GenerateOptions {
  std::string model;
  std::string prompt = "\n";
  Index length = 256;      // bytes after the prompt
  double temperature = 1;  // 0 always takes the likeliest byte
  Index top_k = 0;         // 0 for all
  std::uint64_t seed = 0;
};

void generate(const GenerateOptions& options, const OpTable& ops, const comm::World& world,
              std::ostream& out);

// weft inspect FILE [--deck]
struct InspectOptions {
  std::string file;
  bool deck = false;  // prints the stored deck and nothing else
};

// Throws AgreedInputError, after the listing, if a checksum fails.
void inspect(const InspectOptions& options, const comm::World& world, std::ostream& out);

}  // namespace weft::inference
