// A worker's message loop: ask for a step, pull, compute, push.

#include "weft/base/error.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/train/servers/member.hpp"
#include "weft/train/servers/replica.hpp"

namespace weft::train {
namespace {

class Worker final : public Member {
 public:
  Worker(const Context& context, std::shared_ptr<comm::Mailbox> mailbox)
      : context_(context),
        servers_(context.deck.parallel.servers.ranks),
        first_server_(context.world.size() - servers_),
        mailbox_(std::move(mailbox)),
        replica_(context.deck, context.ops, context.dataset) {}

  StretchEnd run(const Stretch& stretch) override {
    halt_ = false;
    for (std::vector<double> report;;) {
      ask(stretch, report);
      context_.watcher.step_begins();
      receive(MessageKind::ticket);
      const auto ticket = message_.take<Ticket>();
      const std::vector<double> to_log = message_.take_list<double>();
      const std::vector<double> not_finite = message_.take_list<double>();
      log(stretch, to_log);
      if (ticket.go) report = step(stretch, ticket);
      context_.watcher.step_ends();
      if (ticket.go) continue;
      mailbox_->flush();
      if (error_)
        context_.lockstep.attempt("reading data", [&] { std::rethrow_exception(error_); });
      return end_of(context_.deck, stretch, ticket, not_finite);
    }
  }

 private:
  Watchdog& watchdog() const { return context_.lockstep.watchdog(); }

  template <class Write>
  void send(int server, MessageKind kind, const Write& write) {
    comm::Message& message = mailbox_->compose(first_server_ + server);
    message.put(kind);
    write(message);
    mailbox_->send(first_server_ + server);
  }

  // Returns the server.
  int receive(MessageKind kind) {
    watchdog().enter("waiting for a server", Watchdog::Work::waiting);
    const int rank = mailbox_->receive(message_);
    require(message_.take<MessageKind>() == kind, "a server answers what it was asked");
    return rank - first_server_;
  }

  void ask(const Stretch& stretch, const std::vector<double>& report) {
    watchdog().enter("looking for a STOP file", Watchdog::Work::alone);
    halt_ = halt_ || context_.watcher.poll() != StopReason::none ||
            (context_.world.is_root() && stretch.interrupts());
    send(0, MessageKind::ask, [&](comm::Message& message) {
      message.put(halt_);
      message.put_list(report);
    });
  }

  void log(const Stretch& stretch, const std::vector<double>& reports) {
    const std::size_t each = kLoss + training_request(context_.deck, 1).outputs.size();
    for (std::size_t at = 0; at < reports.size(); at += each)
      stretch.log(record_of(context_.deck, stretch, &reports[at]));
  }

  // Returns its report, or nothing if the rank has an error.
  std::vector<double> step(const Stretch& stretch, const Ticket& ticket) {
    const Stopwatch stopwatch;
    // The batch comes before the state, which would go stale meanwhile.
    const bool attempted = context_.lockstep.attempt("reading data", [&] {
      try {
        replica_.load(
            context_.dataset.batch_at(ticket.position, context_.deck.data.batch, ticket.step));
      } catch (const std::exception&) {
        error_ = std::current_exception();
      }
    });
    const bool loaded = attempted && !error_;
    halt_ = halt_ || !loaded;
    if (!loaded) return {};

    for (int s = 0; s < servers_; ++s)
      send(s, MessageKind::pull, [&](comm::Message& pull) { replica_.write_pull(s, pull); });
    for (int s = 0; s < servers_; ++s) replica_.take_state(receive(MessageKind::state), message_);

    watchdog().enter("running a step", Watchdog::Work::alone);
    std::vector<double> report = replica_.run();
    report.insert(report.begin(), kLoss, 0);
    report[kStep] = static_cast<double>(ticket.step);
    report[kWorker] = context_.world.rank();

    const Push header{ticket.step, stretch.rate(ticket.step), report[kLoss], report[kGradNorm]};
    for (int s = 0; s < servers_; ++s) {
      send(s, MessageKind::push, [&](comm::Message& push) {
        push.put(header);
        replica_.write_push(s, push);
      });
    }
    for (int s = 0; s < servers_; ++s) {
      receive(MessageKind::done);
      const auto receipt = message_.take<Receipt>();
      report[kStaleness] = std::max(report[kStaleness], static_cast<double>(receipt.staleness));
      report[kOverlaps] = std::max(report[kOverlaps], static_cast<double>(receipt.overlaps));
      halt_ = halt_ || receipt.halt;
    }
    report[kSeconds] = stopwatch.seconds();
    return report;
  }

  Context context_;
  int servers_;
  int first_server_;
  std::shared_ptr<comm::Mailbox> mailbox_;
  Replica replica_;
  comm::Message message_;
  bool halt_ = false;
  std::exception_ptr error_;  // kept to the stretch's end, so that earlier steps still get logged
};

}  // namespace

std::unique_ptr<Member> make_worker(const Member::Context& context,
                                    std::shared_ptr<comm::Mailbox> mailbox) {
  return std::make_unique<Worker>(context, std::move(mailbox));
}

}  // namespace weft::train
