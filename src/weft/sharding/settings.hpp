#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/base/collective.hpp"
#include "weft/ir/graph.hpp"

namespace weft {

// The `parallel` section of a deck, as written. Names and sizes are checked once the model and the
// number of ranks are known; each `where` is the position that such an error reports.

// A name or a pattern.
struct Mention {
  std::string text;
  std::string where;
};

struct MeshSpec {
  static constexpr int kRest = -1;
  struct Axis {
    std::string name;
    int size = 1;  // or kRest
  };

  std::string name;        // empty for the main mesh
  std::vector<int> ranks;  // empty for all
  std::vector<Axis> axes;
  std::string where;
};

struct ShardSpec {
  std::string pattern;
  Pin pin;
};

struct OperandsSpec {
  Mention layers;
  std::vector<DimAxes> layouts;  // for the first of Layer::inputs
};

struct PlaceSpec {
  Mention layers;
  std::string mesh;
};

struct ZeroSpec {
  Mention axis;  // empty text for the data axis
  int stage = 0;
};

enum class PipelineSchedule : std::uint8_t { gpipe, one_f_one_b, interleaved, zero_bubble };

// In that order.
inline constexpr std::array kScheduleNames{"gpipe", "1f1b", "interleaved", "zero_bubble"};

inline const char* to_string(PipelineSchedule schedule) {
  return kScheduleNames.at(static_cast<std::size_t>(schedule));
}

// Stages lie along `axis`, or on `meshes` in turn, or with neither wherever `place` puts layers.
struct PipelineSpec {
  Mention axis;
  std::vector<Mention> meshes;
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  std::vector<Mention> cuts;
  int chunks = 0;  // stages for each device under `interleaved`; 0 for what the cuts imply, or 2
  std::string where;
};

enum class ServerMode : std::uint8_t { sync, async, hogwild, dc_asgd };

// In that order.
inline constexpr std::array kServerModeNames{"sync", "async", "hogwild", "dc_asgd"};
inline const char* to_string(ServerMode mode) {
  return kServerModeNames.at(static_cast<std::size_t>(mode));
}

struct ServerSpec {
  int ranks = 0;  // the last of the job; 0 for no servers
  ServerMode mode = ServerMode::sync;
  std::optional<Index> max_staleness;
  double compensation = 1;  // of `dc_asgd`
  std::string where;

  bool asynchronous() const { return mode != ServerMode::sync; }
};

struct CompressionSpec {
  double sparsity = 0.999;
  Index ramp = 0;             // the steps before `sparsity` is reached
  Index min_elements = 1024;  // a smaller gradient is sent whole
};

struct PassSwitches {
  bool fuse_update = true;
  bool fuse_bias_activation = true;  // and every other element-wise chain of the model
  bool fuse_batch_norm_activation = true;
  bool in_place = true;
};

struct SearchSpec {
  bool on = false;
  // The section states these, if only as their defaults.
  bool keeps_zero = false;
  bool keeps_micro_batches = false;
  bool keeps_recompute = false;
  Index memory = 0;  // for each rank; 0 for that of the device
  std::string memory_where;
};

struct ParallelSettings {
  std::optional<MeshSpec> mesh;  // a compiler that is given no mesh at all uses one axis, `data`
  std::vector<MeshSpec> meshes;
  Mention data;
  std::vector<ShardSpec> shard;
  std::vector<OperandsSpec> operands;
  std::vector<PlaceSpec> place;
  ZeroSpec zero;
  std::optional<PipelineSpec> pipeline;
  int micro_batches = 1;
  std::vector<Mention> recompute;
  ServerSpec servers;
  std::optional<CompressionSpec> compression;
  // Multiplies the gradient of the loss; `sum_gradients` by the size of the data axis.
  double gradient_scale = 1;
  bool sum_gradients = false;
  Index bucket_bytes = Index{1} << 20;  // 0 reduces each gradient alone
  bool overlap = true;                  // of gradient reductions with the backward pass
  Traffic traffic;
  PassSwitches passes;
  SearchSpec search;
  std::string where;
};

}  // namespace weft
