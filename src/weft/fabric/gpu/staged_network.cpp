#include <algorithm>
#include <utility>

#include "weft/comm/schedule.hpp"
#include "weft/comm/world.hpp"
#include "weft/fabric/gpu/networks.hpp"
#include "weft/kernels/stream.hpp"

namespace weft::fabric {
namespace {

using Kind = Collective::Kind;
using kernels::PinnedBuffer;

// Bytes that are copied between a tensor on the GPU and a transfer's host memory.
struct Run {
  std::size_t device = 0;
  std::size_t host = 0;
  std::size_t bytes = 0;
};

// One buffer of a collective as it lies on the host, which is without gaps.
struct Side {
  std::vector<Run> runs;
  std::size_t bytes = 0;
};

Side whole(Index count, DType dtype) {
  const std::size_t bytes = count * size_of(dtype);
  return {{{0, 0, bytes}}, bytes};
}

// Moves the segments to their places on the host.
Side close_up(std::vector<Segment>& segments, DType dtype) {
  const std::size_t size = size_of(dtype);
  Side side;
  for (Segment& segment : segments) {
    const Run run{segment.offset * size, side.bytes, segment.count * size};
    if (run.bytes > 0) side.runs.push_back(run);
    segment.offset = static_cast<Index>(side.bytes / size);
    side.bytes += run.bytes;
  }
  return side;
}

// Lends pinned memory to the transfers in flight. It grows during a program's first step, and
// later steps ask for the same sizes in the same order.
class Pool {
 public:
  PinnedBuffer take(std::size_t bytes) {
    const auto fit = std::ranges::lower_bound(idle_, bytes, {}, &PinnedBuffer::size);
    if (fit == idle_.end()) return PinnedBuffer(bytes);
    PinnedBuffer buffer = std::move(*fit);
    idle_.erase(fit);
    return buffer;
  }

  void give_back(PinnedBuffer buffer) {
    const auto place = std::ranges::lower_bound(idle_, buffer.size(), {}, &PinnedBuffer::size);
    idle_.insert(place, std::move(buffer));
  }

 private:
  std::vector<PinnedBuffer> idle_;  // by size
};

class StagedTransfer;

struct Shared {
  kernels::Stream stream = kernels::Stream::compute();
  Pool pool;
  std::vector<StagedTransfer*> copying;  // started, in that order, but not yet handed to MPI

  void hand_over(bool block);
};

// All copies are on the compute stream. So once `copied_` is reached, the copy that last read this
// host memory is over too, and the memory can be lent again without waiting.
class StagedTransfer final : public comm::Transfer {
 public:
  StagedTransfer(Side input, Side output, std::unique_ptr<comm::Transfer> on_host, Shared& shared)
      : input_(std::move(input)),
        output_(std::move(output)),
        on_host_(std::move(on_host)),
        shared_(shared) {}
  ~StagedTransfer() override { std::erase(shared_.copying, this); }

  void start(const void* input, void* output) override {
    result_ = static_cast<std::byte*>(output);
    memory_ = shared_.pool.take(input_.bytes + output_.bytes);
    for (const Run& run : input_.runs) {
      shared_.stream.copy(memory_.data() + run.host,
                          static_cast<const std::byte*>(input) + run.device, run.bytes);
    }
    shared_.stream.record(copied_);
    shared_.copying.push_back(this);
  }

  void wait() override {
    // A peer may need any of this rank's transfers before it gets to this one.
    shared_.hand_over(true);
    on_host_->wait();
    for (const Run& run : output_.runs) {
      shared_.stream.copy(result_ + run.device, host_output() + run.host, run.bytes);
    }
    shared_.pool.give_back(std::exchange(memory_, {}));
  }

  bool try_to_send(bool block) {
    if (block) {
      copied_.wait();
    } else if (!copied_.reached()) {
      return false;
    }
    on_host_->start(memory_.data(), host_output());
    return true;
  }

 private:
  std::byte* host_output() const { return memory_.data() + input_.bytes; }

  Side input_;
  Side output_;
  PinnedBuffer memory_;
  std::unique_ptr<comm::Transfer> on_host_;
  Shared& shared_;
  kernels::Event copied_;
  std::byte* result_ = nullptr;
};

void Shared::hand_over(bool block) {
  while (!copying.empty() && copying.front()->try_to_send(block)) copying.erase(copying.begin());
}

class StagedNetwork final : public comm::Network {
 public:
  StagedNetwork(std::unique_ptr<comm::Network> on_host, int rank, std::vector<std::string> notes)
      : on_host_(std::move(on_host)), rank_(rank), notes_(std::move(notes)) {}

  std::vector<std::unique_ptr<comm::Transfer>> prepare(
      const std::vector<Collective>& collectives) override {
    std::vector<Collective> closed = collectives;
    std::vector<std::pair<Side, Side>> sides;
    sides.reserve(closed.size());
    for (Collective& collective : closed) sides.push_back(lay_out(collective));
    std::vector<std::unique_ptr<comm::Transfer>> transfers = on_host_->prepare(closed);
    for (int i = 0; i < length(transfers); ++i) {
      transfers[i] = std::make_unique<StagedTransfer>(
          std::move(sides[i].first), std::move(sides[i].second), std::move(transfers[i]), shared_);
    }
    return transfers;
  }

  void progress() override {
    shared_.hand_over(false);
    on_host_->progress();
  }

  std::vector<std::string> notes() const override {
    std::vector<std::string> lines = on_host_->notes();
    lines.insert(lines.begin(), notes_.begin(), notes_.end());
    return lines;
  }

 private:
  std::pair<Side, Side> lay_out(Collective& collective) const {
    const DType dtype = collective.dtype;
    const Side all = whole(collective.count, dtype);
    if (collective.kind == Kind::all_reduce) return {all, all};
    return {collective.kind == Kind::all_gather ? all : close_up(collective.sends, dtype),
            collective.kind == Kind::reduce_scatter
                ? whole(comm::segment_of(collective.sends, rank_).count, dtype)
                : close_up(collective.receives, dtype)};
  }

  std::unique_ptr<comm::Network> on_host_;
  int rank_;
  std::vector<std::string> notes_;
  Shared shared_;
};

}  // namespace

std::unique_ptr<comm::Network> make_staged_network(const comm::World& world, const Traffic& traffic,
                                                   const std::string& reason) {
  std::vector<std::string> notes{reason +
                                 ", so all ranks communicate by MPI through host memory, not NCCL"};
  if (traffic.compute_stream) notes.emplace_back("parallel.stream does not apply without NCCL");
  return std::make_unique<StagedNetwork>(comm::make_network(world, traffic), world.rank(),
                                         std::move(notes));
}

}  // namespace weft::fabric
