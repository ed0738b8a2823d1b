#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/io/dataset.hpp"
#include "weft/io/tensor.hpp"

namespace weft::comm {
class World;
}

namespace weft::io {

constexpr int kFormatVersion = 1;
// A file is written as <path><kPartialSuffix> and then renamed. A killed job may leave one.
constexpr const char* kPartialSuffix = ".partial";

// The file is cut short or altered, as opposed to sound but unsuitable: an older one may serve.
// Thrown as comm::AgreedInputError is, with this as one more base.
struct Damaged {};

struct BestMetric {
  std::string name;
  double value = 0;
  Index step = 0;

  bool operator==(const BestMetric&) const = default;
};

// All that a checkpoint or an exported model holds beside its tensors.
struct Metadata {
  enum class Kind : std::uint8_t { checkpoint, model };

  Kind kind = Kind::checkpoint;
  Index step = 0;     // the steps done
  Position position;  // of the next batch
  Index schedule_length = 0;
  std::optional<BestMetric> best;
  std::string deck;                   // Deck::yaml
  std::vector<std::string> identity;  // model_identity
  std::vector<std::string> inputs;    // of an exported model
  std::vector<std::string> outputs;   // of an exported model

  bool operator==(const Metadata&) const = default;
};

struct StoredTensor {
  std::string name;
  Section section = Section::params;
  DType dtype = DType::f32;
  Shape shape;
  std::uint64_t checksum = 0;
};

struct Contents {
  Metadata metadata;
  std::vector<StoredTensor> tensors;  // by section, then name
};

// Everything below is collective, and its errors are agreed ones.

// Writes under the temporary name, syncs, agrees and renames. After an error (AgreedError) the
// temporary file is gone and `path` is as it was. The directory must exist.
void write_checkpoint(const comm::World& world, const std::string& path, const Metadata& metadata,
                      const std::vector<TensorShard>& tensors, Copy to_host);

// Reads and verifies everything but the tensors' values. Throws AgreedInputError, which is also
// Damaged unless the file is missing, is another program's, or has a newer format version.
Contents read_contents(const comm::World& world, const std::string& path);

// Fills the shards, converting between float dtypes, and verifies their checksums. The file may
// hold more tensors. One that it lacks, or has at another shape, is an AgreedInputError; after
// one that is Damaged, the shards hold a mixture of old and new values.
void read_checkpoint(const comm::World& world, const std::string& path,
                     const std::vector<TensorShard>& tensors, Copy to_device);

// The names of the tensors whose values do not match their checksums; the ranks share the reading.
std::vector<std::string> damaged_tensors(const comm::World& world, const std::string& path);

// Writes a new file, as write_checkpoint does, with tensors that stream from the file `from`.
void copy_checkpoint(const comm::World& world, const std::string& from, const std::string& path,
                     const Metadata& metadata, const std::vector<StoredTensor>& tensors);

}  // namespace weft::io
