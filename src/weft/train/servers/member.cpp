#include "weft/train/servers/member.hpp"

#include "weft/base/error.hpp"
#include "weft/comm/mailbox.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/kernels/device.hpp"
#include "weft/train/runner.hpp"

namespace weft::train {

std::unique_ptr<Member> Member::join(const Context& context) {
  const comm::World& world = context.world;
  const ServerSpec& servers = context.deck.parallel.servers;
  const auto mailbox = std::make_shared<comm::Mailbox>(world);
  std::unique_ptr<Member> member;
  world.together([&] {
    if (servers.mode == ServerMode::hogwild && kernels::on_gpu()) {
      throw InputError(servers.where,
                       "'mode: hogwild' needs the CPU build: a GPU runs a rank's updates one after "
                       "the other, which is 'async'");
    }
    const bool works = world.rank() < world.size() - servers.ranks;
    member = works ? make_worker(context, mailbox) : make_server(context, mailbox);
  });
  return member;
}

Record record_of(const Deck& deck, const Stretch& stretch, const double* report) {
  Outputs outputs;
  const double* value = report + kLoss;
  for (const std::string& name : training_request(deck, 1).outputs) outputs[name] = *value++;
  const auto step = static_cast<Index>(report[kStep]);
  Record record{step, "train", measures(deck, outputs)};
  record.measures.insert(record.measures.end(), {{"grad_norm", report[kGradNorm]},
                                                 {"lr", stretch.rate(step)},
                                                 {"worker", report[kWorker]},
                                                 {"staleness", report[kStaleness]}});
  if (deck.parallel.servers.mode == ServerMode::hogwild)
    record.measures.push_back({"overlaps", report[kOverlaps]});
  record.measures.push_back({"seconds", report[kSeconds]});
  return record;
}

StretchEnd end_of(const Deck& deck, const Stretch& stretch, const Ticket& ticket,
                  const std::vector<double>& not_finite) {
  StretchEnd end{ticket.step, ticket.position};
  if (!not_finite.empty()) end.not_finite = record_of(deck, stretch, not_finite.data());
  return end;
}

}  // namespace weft::train
