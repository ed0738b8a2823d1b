#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "weft/compile/request.hpp"
#include "weft/planner/cluster.hpp"
#include "weft/sharding/settings.hpp"

namespace weft::planner {

enum MemoryKind : std::uint8_t {
  kParameters,  // and buffers
  kOptimizer,
  kGradients,
  kActivations,  // what the forward pass leaves for the backward pass
  kTemporaries,  // every other tensor, and the gaps between them
  kRuntime,      // kernels' workspace, batches on their way, and the program itself
  kMemoryKindCount,
};

constexpr std::array<const char*, kMemoryKindCount> kMemoryKindNames{
    "parameters", "optimizer", "gradients", "activations", "temporaries", "runtime"};

constexpr Index kBytesPerTensor = 1600;  // of the program itself, with its gaps in the heap
constexpr Index kBatchesInFlight = 2;    // the loader holds the one that is being fed and the next

struct Memory {
  std::array<Index, kMemoryKindCount> bytes{};

  Index total() const;
};

std::string to_string(const Memory& memory);  // "parameters 4.0 MiB, ..."

// A stretch of a rank's step.
struct Span {
  Role role = Role::forward;
  int micro_batch = kNone;
  double start = 0;
  double end = 0;
};

// A rank that stands for all with a like program.
struct Lane {
  int rank = 0;
  std::vector<Span> spans;
};

struct MemorySample {
  double time = 0;
  Memory memory;
};

struct Estimate {
  // Of the busiest rank. `bubble` is what it spends waiting for others to be ready.
  double compute = 0;
  double communication = 0;
  double bubble = 0;
  Memory peak;
  int fullest_rank = 0;
  // Two micro-batches were compiled, and the others inferred from them.
  bool extrapolated = false;
  std::vector<Lane> lanes;
  std::vector<MemorySample> memory;  // of the fullest rank, in the micro-batches compiled

  double seconds() const { return compute + communication + bubble; }
};

// Predicts time and memory by compiling the ranks' programs and simulating them.
class Estimator {
 public:
  enum class Effort : std::uint8_t {
    quick,     // extrapolates from two micro-batches, and leaves out ranks with smaller shards
    thorough,  // does so only if the plan is very large
  };

  // The deck and the table must outlive this. The deck's own `parallel` section is not used.
  Estimator(const Deck& deck, const OpTable& ops, Cluster cluster, Request request);

  // Throws InputError if the layout is refused. The reference stays valid.
  const Estimate& estimate(const ParallelSettings& parallel, int ranks,
                           Effort effort = Effort::thorough);
  int compilations() const { return compilations_; }

  // A model that names the size of its batch does not, and is never extrapolated.
  bool builds_with_batch(Index batch) const;
  // The deck and request that stand for a plan whose estimate is extrapolated.
  std::pair<Deck, Request> condensed(const ParallelSettings& parallel) const;

  const Deck& deck() const { return deck_; }
  const OpTable& ops() const { return ops_; }
  const Cluster& cluster() const { return cluster_; }
  const Request& request() const { return request_; }

 private:
  int micro_batches(const ParallelSettings& parallel) const;
  Index condensed_batch(const ParallelSettings& parallel) const;
  bool can_be_condensed(const ParallelSettings& parallel) const;

  const Deck& deck_;
  const OpTable& ops_;
  Cluster cluster_;
  Request request_;
  int forward_nodes_ = 0;
  int compilations_ = 0;
  std::map<std::string, Estimate> known_;
  mutable std::map<Index, bool> builds_;  // by batch
};

}  // namespace weft::planner
