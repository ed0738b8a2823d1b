// A server's message loop. The first server also deals out the steps and puts their reports in
// order.

#include <cmath>

#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/train/servers/crew.hpp"
#include "weft/train/servers/dispatcher.hpp"
#include "weft/train/servers/member.hpp"
#include "weft/train/servers/store.hpp"

namespace weft::train {
namespace {

// Between looks for messages while the crew works, which may have no other core than this one.
constexpr double kPauseSeconds = 20e-6;

using Report = std::vector<double>;

// The first server's account of a stretch.
class Coordinator {
 public:
  Coordinator(const Member::Context& context, const Stretch& stretch, int workers,
              comm::Mailbox& mailbox)
      : context_(context),
        mailbox_(mailbox),
        dispatcher_(workers, stretch.done, stretch.last,
                    context.deck.parallel.servers.max_staleness),
        position_(stretch.position),
        reported_(stretch.done) {}

  void answer(int worker, comm::Message& ask) {
    const bool halt = ask.take<bool>();
    if (halt || context_.watcher.poll() != StopReason::none) dispatcher_.halt();
    if (Report report = ask.take_list<double>(); !report.empty()) file(std::move(report));
    dispatcher_.ask(worker);
    const io::Dataset& data = context_.dataset;
    while (const auto deal = dispatcher_.deal()) {
      send_ticket(deal->worker, {true, deal->step, position_});
      position_ = data.after(data.batch_at(position_, context_.deck.data.batch, deal->step));
    }
    // This server hears of the end as the others do.
    for (int rank = 0; dispatcher_.over() && rank < context_.world.size(); ++rank)
      send_ticket(rank, {false, dispatcher_.dealt(), position_});
  }

 private:
  static bool is_finite(const Report& report) {
    return std::isfinite(report[kLoss]) && std::isfinite(report[kGradNorm]);
  }

  void file(Report report) {
    if (!is_finite(report)) dispatcher_.halt();
    const auto step = static_cast<Index>(report[kStep]);
    early_[step] = std::move(report);
    while (not_finite_.empty() && early_.contains(reported_ + 1)) {
      const Report next = std::move(early_.extract(++reported_).mapped());
      to_log_.insert(to_log_.end(), next.begin(), next.end());
      if (!is_finite(next)) not_finite_ = next;
    }
  }

  void send_ticket(int rank, const Ticket& ticket) {
    comm::Message& message = mailbox_.compose(rank);
    message.put(MessageKind::ticket);
    message.put(ticket);
    message.put_list(rank == 0 ? std::exchange(to_log_, {}) : Report{});
    message.put_list(not_finite_);
    mailbox_.send(rank);
  }

  const Member::Context& context_;
  comm::Mailbox& mailbox_;
  Dispatcher dispatcher_;
  io::Position position_;
  Index reported_;                 // all steps up to this one
  std::map<Index, Report> early_;  // of later steps
  std::vector<double> to_log_;
  Report not_finite_;
};

class Server final : public Member {
 public:
  Server(const Context& context, std::shared_ptr<comm::Mailbox> mailbox)
      : context_(context),
        workers_(context.world.size() - context.deck.parallel.servers.ranks),
        mailbox_(std::move(mailbox)),
        store_(context.deck, context.ops, context.session.state(), context.world.rank() - workers_,
               workers_) {
    if (context.deck.parallel.servers.mode != ServerMode::hogwild) return;
    jobs_.resize(workers_);
    crew_.emplace(workers_, [this](int worker) {
      jobs_[worker].receipt = store_.apply(worker, jobs_[worker].push);
    });
  }

  StretchEnd run(const Stretch& stretch) override {
    Coordinator coordinator(context_, stretch, workers_, *mailbox_);
    while (true) {
      const int sender = receive();
      context_.lockstep.watchdog().enter("serving a worker", Watchdog::Work::alone);
      const auto kind = message_.take<MessageKind>();
      if (kind == MessageKind::ticket) break;
      if (kind == MessageKind::ask) coordinator.answer(sender, message_);
      if (kind == MessageKind::pull) answer_pull(sender);
      if (kind == MessageKind::push) apply(sender);
    }
    context_.lockstep.watchdog().enter("waiting for workers", Watchdog::Work::waiting);
    mailbox_->flush();
    const auto ticket = message_.take<Ticket>();
    message_.take_list<double>();
    return end_of(context_.deck, stretch, ticket, message_.take_list<double>());
  }

 private:
  struct Job {
    comm::Message push;
    Receipt receipt;
  };

  int receive() {
    context_.lockstep.watchdog().enter("waiting for workers", Watchdog::Work::waiting);
    while (crew_ && crew_->busy()) {
      if (const auto worker = crew_->collect()) {
        acknowledge(*worker, jobs_[*worker].receipt);
      } else if (const auto sender = mailbox_->try_receive(message_)) {
        return *sender;
      } else {
        sleep_seconds(kPauseSeconds);
      }
    }
    return mailbox_->receive(message_);
  }

  void answer_pull(int worker) {
    comm::Message& answer = mailbox_->compose(worker);
    answer.put(MessageKind::state);
    store_.read(worker, message_, answer);
    mailbox_->send(worker);
  }

  void apply(int worker) {
    if (!crew_) return acknowledge(worker, store_.apply(worker, message_));
    std::swap(jobs_[worker].push, message_);
    crew_->start(worker);
  }

  void acknowledge(int worker, Receipt receipt) {
    receipt.halt = context_.watcher.poll() != StopReason::none;
    comm::Message& answer = mailbox_->compose(worker);
    answer.put(MessageKind::done);
    answer.put(receipt);
    mailbox_->send(worker);
  }

  Context context_;
  int workers_;
  std::shared_ptr<comm::Mailbox> mailbox_;
  Store store_;
  comm::Message message_;
  std::vector<Job> jobs_;  // by worker
  std::optional<Crew> crew_;
};

}  // namespace

std::unique_ptr<Member> make_server(const Member::Context& context,
                                    std::shared_ptr<comm::Mailbox> mailbox) {
  return std::make_unique<Server>(context, std::move(mailbox));
}

}  // namespace weft::train
