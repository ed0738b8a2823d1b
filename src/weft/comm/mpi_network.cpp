#include <map>
#include <set>
#include <utility>

#include "weft/comm/mpi_transfer.hpp"
#include "weft/comm/network.hpp"
#include "weft/comm/routing.hpp"
#include "weft/comm/world.hpp"

namespace weft::comm {
namespace {

using Kind = Collective::Kind;

// A group and the number of one of its channels. Exchanges have the empty group.
using ChannelKey = std::pair<Group, int>;

class MpiNetwork final : public Network {
 public:
  MpiNetwork(const World& world, const Traffic& traffic)
      : rank_(world.rank()),
        routing_(world, traffic),
        everyone_(channels_.try_emplace({}, Communicator::duplicate(world.handle()))
                      .first->second.ranks.handle()) {
    check(MPI_Comm_set_errhandler(everyone_, MPI_ERRORS_RETURN), "MPI_Comm_set_errhandler");
  }

  std::vector<std::unique_ptr<Transfer>> prepare(
      const std::vector<Collective>& collectives) override {
    const std::vector<Route> routes = routing_.route(collectives);
    std::vector<std::vector<Strand>> schedules(collectives.size());
    std::vector<ChannelKey> keys(collectives.size());
    for (int i = 0; i < length(collectives); ++i) {
      const Collective& collective = collectives[i];
      schedules[i] = routes[i].by_node ? make_schedule(collective, rank_, routing_.nodes())
                                       : make_schedule(collective, rank_);
      if (collective.kind != Kind::exchange) keys[i] = {collective.group, routes[i].channel};
    }
    open_channels({keys.begin(), keys.end()});

    std::vector<std::unique_ptr<Transfer>> transfers(collectives.size());
    for (int i = 0; i < length(collectives); ++i) {
      transfers[i] = std::make_unique<MpiTransfer>(collectives[i], std::move(schedules[i]),
                                                   channels_.at(keys[i]), poller_);
    }
    return transfers;
  }

  void progress() override { poller_.poll(); }

  std::vector<std::string> notes() const override { return routing_.notes(); }

 private:
  // Making a communicator blocks until its members arrive. Every rank goes in the order of the
  // keys, so the least key that is missing anywhere is the next one for all of its members.
  void open_channels(const std::set<ChannelKey>& keys) {
    for (const ChannelKey& key : keys) {
      if (channels_.contains(key)) continue;
      channels_.try_emplace(key,
                            Communicator::of_members(everyone_, key.first, MpiTransfer::kFreeTag));
    }
  }

  int rank_;
  Routing routing_;
  std::map<ChannelKey, Channel> channels_;
  MPI_Comm everyone_;  // owned by the channel of the exchanges
  Poller poller_;
};

}  // namespace

std::unique_ptr<Network> make_network(const World& world, const Traffic& traffic) {
  return std::make_unique<MpiNetwork>(world, traffic);
}

}  // namespace weft::comm
