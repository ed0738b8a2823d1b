#include <map>
#include <set>
#include <utility>

#include "weft/comm/routing.hpp"
#include "weft/comm/world.hpp"
#include "weft/fabric/gpu/maximum.hpp"
#include "weft/fabric/gpu/nccl.hpp"
#include "weft/fabric/gpu/networks.hpp"
#include "weft/kernels/stream.hpp"

// A launch holds up its stream until the peers have come to theirs. That cannot deadlock, since all
// ranks launch in one global order: the first launch that is unfinished anywhere has nothing ahead
// of it on any of its ranks.

namespace weft::fabric {
namespace {

using kernels::Stream;

// A pipeline's receive is launched long before its data exists, so exchanges get a stream of their
// own. The other streams have the numbers of the channels.
constexpr int kExchangeLane = -1;

class NcclTransfer final : public comm::Transfer {
 public:
  NcclTransfer(Nccl& nccl, Launches launches, int channel, Stream stream, DType dtype,
               Combiner combiner)
      : nccl_(nccl),
        launches_(std::move(launches)),
        stream_(std::move(stream)),
        operands_{dtype, combiner} {
    std::erase_if(launches_.sequence, [](const Launch& launch) { return launch.calls.empty(); });
    for (const Launch& launch : launches_.sequence) {
      communicators_.push_back(nccl.communicator({launch.group, channel}));
    }
    forks_ = !communicators_.empty() && stream_.native() != compute_.native();
  }

  void start(const void* input, void* output) override {
    operands_.input = static_cast<const std::byte*>(input);
    operands_.output = static_cast<std::byte*>(output);
    if (forks_) {
      compute_.record(ready_);
      stream_.wait(ready_);
    }
    for (int i = 0; i < length(communicators_); ++i) {
      nccl_.launch(communicators_[i], launches_.sequence[i].calls, operands_, stream_);
    }
    if (forks_) stream_.record(done_);
    copy_kept();
  }

  void wait() override {
    if (forks_) compute_.wait(done_);
  }

 private:
  void copy_kept() const {
    const Launches::Kept& kept = launches_.kept;
    if (kept.count == 0) return;
    const std::size_t size = size_of(operands_.dtype);
    const std::byte* from = operands_.input + kept.from * size;
    std::byte* to = operands_.output + kept.to * size;
    if (from != to) compute_.copy(to, from, kept.count * size);
  }

  Nccl& nccl_;
  Launches launches_;
  std::vector<ncclComm*> communicators_;  // of each launch
  Stream compute_ = Stream::compute();
  Stream stream_;
  bool forks_ = false;
  kernels::Event ready_;
  kernels::Event done_;
  Nccl::Operands operands_;
};

class NcclNetwork final : public comm::Network {
 public:
  NcclNetwork(const comm::World& world, const Traffic& traffic)
      : rank_(world.rank()),
        alone_(world.size() == 1),
        traffic_(traffic),
        routing_(world, traffic),
        nccl_(world) {
    // A rank with no exchange in its program cannot tell whether others have one.
    if (!alone_) nccl_.open({Nccl::Key{}});
  }

  std::vector<std::unique_ptr<comm::Transfer>> prepare(
      const std::vector<Collective>& collectives) override {
    std::vector<comm::Route> routes = routing_.route(collectives);
    std::vector<Launches> launches(collectives.size());
    std::set<Nccl::Key> keys;
    for (int i = 0; i < length(collectives); ++i) {
      // One stream runs one launch at a time, so further communicators would only cost memory.
      if (traffic_.compute_stream) routes[i].channel = 0;
      launches[i] = routes[i].by_node ? make_launches(collectives[i], rank_, routing_.nodes())
                                      : make_launches(collectives[i], rank_);
      for (const Launch& launch : launches[i].sequence) {
        keys.emplace(launch.group, routes[i].channel);
      }
    }
    nccl_.open(keys);

    std::vector<std::unique_ptr<comm::Transfer>> transfers(collectives.size());
    for (int i = 0; i < length(collectives); ++i) {
      transfers[i] = transfer(collectives[i], launches[i], routes[i].channel);
    }
    return transfers;
  }

  // The GPU and NCCL's own threads move the data.
  void progress() override {}

  bool can_be_recorded() const override { return true; }
  std::optional<std::string> fault() override { return nccl_.fault(); }

  std::vector<std::string> notes() const override {
    std::vector<std::string> lines = routing_.notes();
    if (alone_) {
      if (traffic_.compute_stream) {
        lines.emplace_back("parallel.stream does not apply: there is one rank");
      }
    } else if (traffic_.compute_stream) {
      if (traffic_.communicators > 1) {
        lines.emplace_back("several communicators do not apply on the compute stream");
      }
    } else if (!nccl_.orders_launches()) {
      lines.emplace_back(
          "all communication shares one stream; more need NCCL 2.26 and "
          "NCCL_LAUNCH_ORDER_IMPLICIT=1");
    }
    return lines;
  }

 private:
  std::unique_ptr<comm::Transfer> transfer(const Collective& collective, const Launches& launches,
                                           int channel) {
    const bool exchange = collective.kind == Collective::Kind::exchange;
    const auto with = [&](Combiner combiner) {
      return std::make_unique<NcclTransfer>(nccl_, launches, channel,
                                            stream_of(exchange ? kExchangeLane : channel),
                                            collective.dtype, combiner);
    };
    if (!drops_nan(collective)) return with(collective.combiner);
    return keeping_nan(collective, rank_, with(Combiner::max), with(Combiner::sum));
  }

  Stream stream_of(int lane) {
    if (traffic_.compute_stream) return Stream::compute();
    if (!nccl_.orders_launches()) lane = 0;
    if (!streams_.contains(lane)) streams_.emplace(lane, Stream::create());
    return streams_.at(lane);
  }

  int rank_;
  bool alone_;
  Traffic traffic_;
  comm::Routing routing_;
  std::map<int, Stream> streams_;  // outlive the communicators that were launched on them
  Nccl nccl_;
};

}  // namespace

std::unique_ptr<comm::Network> make_nccl_network(const comm::World& world, const Traffic& traffic) {
  return std::make_unique<NcclNetwork>(world, traffic);
}

}  // namespace weft::fabric
