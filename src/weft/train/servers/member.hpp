#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "weft/io/dataset.hpp"
#include "weft/train/lockstep.hpp"
#include "weft/train/metrics.hpp"
#include "weft/train/servers/protocol.hpp"

namespace weft {
struct Deck;
class OpTable;
class Session;
}  // namespace weft

namespace weft::comm {
class Mailbox;
}

namespace weft::train {

// Asynchronous training goes in stretches of steps. Between them nothing is in flight, every batch
// up to one place in the data has been applied, and the ranks act together on the session's state.
struct Stretch {
  Index done = 0;
  io::Position position;
  Index last = 0;  // it ends sooner if any rank has an error or a reason to stop
  std::function<double(Index step)> rate;
  // These two are called on the root alone. Steps are logged in order.
  std::function<void(const Record&)> log;
  std::function<bool()> interrupts;
};

struct StretchEnd {
  Index done = 0;
  io::Position position;
  std::optional<Record> not_finite;  // the first such step, which is the last that is logged
};

// A worker or a server.
class Member {
 public:
  struct Context {
    const Deck& deck;
    const OpTable& ops;
    const comm::World& world;
    const Session& session;
    const io::Dataset& dataset;
    Lockstep& lockstep;
    StopWatcher& watcher;
  };

  // Collective, with agreed errors. All that the context names must outlive the member.
  static std::unique_ptr<Member> join(const Context& context);

  Member() = default;
  Member(const Member&) = delete;
  Member& operator=(const Member&) = delete;
  virtual ~Member() = default;

  // Collective. An error in the data or the log waits in the lockstep for its next `agree`.
  virtual StretchEnd run(const Stretch& stretch) = 0;
};

// For `join`. These do not communicate.
std::unique_ptr<Member> make_worker(const Member::Context& context,
                                    std::shared_ptr<comm::Mailbox> mailbox);
std::unique_ptr<Member> make_server(const Member::Context& context,
                                    std::shared_ptr<comm::Mailbox> mailbox);

// The line of metrics.jsonl for a step's report.
Record record_of(const Deck& deck, const Stretch& stretch, const double* report);
// What the last ticket of a stretch says.
StretchEnd end_of(const Deck& deck, const Stretch& stretch, const Ticket& ticket,
                  const std::vector<double>& not_finite);

}  // namespace weft::train
