#include <algorithm>
#include <map>
#include <set>
#include <utility>

#include "weft/base/error.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/mpi_transfer.hpp"
#include "weft/comm/network.hpp"
#include "weft/comm/world.hpp"

namespace weft::comm {
namespace {

using Kind = Collective::Kind;

// A group and the number of one of its channels. Gradient reductions take channels 1 and up in
// turn, so that nothing on channel 0 queues behind them. Exchanges have the empty group.
using ChannelKey = std::pair<Group, int>;

std::vector<int> nodes_of_ranks(const World& world, int ranks_per_node) {
  std::vector<int> nodes = world.nodes();
  for (int rank = 0; ranks_per_node > 0 && rank < world.size(); ++rank) {
    nodes[rank] = rank / ranks_per_node;
  }
  return nodes;
}

class MpiNetwork final : public Network {
 public:
  MpiNetwork(const World& world, const Traffic& traffic)
      : rank_(world.rank()),
        traffic_(traffic),
        nodes_(nodes_of_ranks(world, traffic.ranks_per_node)),
        everyone_(channels_.try_emplace({}, Communicator::duplicate(world.handle()))
                      .first->second.ranks.handle()) {
    check(MPI_Comm_set_errhandler(everyone_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  }

  std::vector<std::unique_ptr<Transfer>> prepare(
      const std::vector<Collective>& collectives) override {
    std::vector<std::vector<Strand>> schedules;
    schedules.reserve(collectives.size());
    for (const Collective& collective : collectives) schedules.push_back(schedule(collective));
    const std::vector<ChannelKey> keys = choose_channels(collectives);
    open_channels({keys.begin(), keys.end()});

    std::vector<std::unique_ptr<Transfer>> transfers(collectives.size());
    for (int i = 0; i < length(collectives); ++i) {
      transfers[i] = std::make_unique<MpiTransfer>(collectives[i], std::move(schedules[i]),
                                                   channels_.at(keys[i]), poller_);
    }
    return transfers;
  }

  void progress() override { poller_.poll(); }

  std::vector<std::string> notes() const override {
    std::vector<std::string> lines;
    if (const char* reason = why_no_hierarchy()) {
      lines.push_back(std::string("hierarchical all-reduce does not apply: ") + reason);
    }
    if (traffic_.communicators > 1 && nodes_.size() == 1) {
      lines.emplace_back("several communicators do not apply: there is one rank");
    }
    if (traffic_.ranks_per_node > 0 && !traffic_.hierarchical) {
      lines.emplace_back("ranks_per_node does not apply without hierarchical all-reduce");
    }
    return lines;
  }

 private:
  std::vector<Strand> schedule(const Collective& collective) {
    require(std::ranges::all_of(collective.group,
                                [&](int rank) { return rank >= 0 && rank < length(nodes_); }),
            "the members of a group are ranks of the job");
    const bool by_node =
        traffic_.hierarchical && collective.gradient && collective.kind == Kind::all_reduce &&
        has_hierarchy(collective.group, nodes_) && lie_alike(collective.twins, nodes_);
    reduces_gradients_ = reduces_gradients_ || collective.gradient;
    uses_hierarchy_ = uses_hierarchy_ || by_node;
    return by_node ? make_schedule(collective, rank_, nodes_) : make_schedule(collective, rank_);
  }

  // All members of a group see all of its collectives, so they count the same turns.
  std::vector<ChannelKey> choose_channels(const std::vector<Collective>& collectives) const {
    std::vector<ChannelKey> keys(collectives.size());
    std::map<Group, int> turns;
    for (int i = 0; i < length(collectives); ++i) {
      const Collective& collective = collectives[i];
      if (collective.kind == Kind::exchange) continue;
      keys[i] = {collective.group,
                 collective.gradient ? 1 + turns[collective.group]++ % traffic_.communicators : 0};
    }
    return keys;
  }

  // Making a communicator blocks until its members arrive. Every rank goes in the order of the
  // keys, so the least key that is missing anywhere is the next one for all of its members.
  void open_channels(const std::set<ChannelKey>& keys) {
    for (const ChannelKey& key : keys) {
      if (channels_.contains(key)) continue;
      channels_.try_emplace(key,
                            Communicator::of_members(everyone_, key.first, MpiTransfer::kFreeTag));
    }
  }

  const char* why_no_hierarchy() const {
    if (!traffic_.hierarchical) return nullptr;
    const int node_count = *std::ranges::max_element(nodes_) + 1;
    if (node_count == 1) return "all ranks are on one node";
    if (node_count == length(nodes_)) return "each node has one rank";
    if (reduces_gradients_ && !uses_hierarchy_) {
      return "no all-reduce of this rank's gradients lies on the nodes in a way that suits it";
    }
    return nullptr;
  }

  int rank_;
  Traffic traffic_;
  std::vector<int> nodes_;
  std::map<ChannelKey, Channel> channels_;
  MPI_Comm everyone_;  // owned by the channel of the exchanges
  Poller poller_;
  bool reduces_gradients_ = false;
  bool uses_hierarchy_ = false;
};

}  // namespace

std::unique_ptr<Network> make_network(const World& world, const Traffic& traffic) {
  if (traffic.communicators < 1) throw AgreedInputError("communicators must be at least 1");
  if (traffic.ranks_per_node < 0) throw AgreedInputError("ranks_per_node cannot be negative");
  return std::make_unique<MpiNetwork>(world, traffic);
}

}  // namespace weft::comm
