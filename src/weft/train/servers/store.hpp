#pragma once

#include <atomic>

#include "weft/comm/mailbox.hpp"
#include "weft/runtime/local_programs.hpp"
#include "weft/train/servers/graphs.hpp"
#include "weft/train/servers/protocol.hpp"

namespace weft::train {

// One server's shards, which workers read and update. They stay in the session's memory, where
// evaluations and checkpoints find them. Nothing here communicates.
class Store {
 public:
  Store(const Deck& deck, const OpTable& ops, const std::vector<StateShard>& state, int server,
        int workers);

  // Messages are those of protocol.hpp, from after their kind.
  void read(int worker, comm::Message& pull, comm::Message& answer);
  // Under `hogwild`, side threads may do this for different workers at once, and during a `read`.
  Receipt apply(int worker, comm::Message& push);

 private:
  struct Held {
    Served tensor;
    Shape shape;  // of the shard
    std::byte* data = nullptr;

    // Of the shard, or of so many of a table's rows.
    std::size_t bytes(std::size_t rows) const;
  };

  struct Reader {
    Index version = 0;
    comm::Message values;  // under `dc_asgd`, a copy of its last answer
  };

  struct Updater {
    std::unique_ptr<LocalPrograms> programs;
    Executable* program = nullptr;
  };

  const Deck& deck_;
  bool compensates_;
  std::vector<Held> held_;
  std::vector<Reader> readers_;    // by worker
  std::vector<Updater> updaters_;  // under `hogwild` by worker, and otherwise one
  std::atomic<Index> version_{0};  // updates completed
  std::atomic<Index> under_way_{0};
};

}  // namespace weft::train
