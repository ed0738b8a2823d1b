#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "weft/comm/combine.hpp"
#include "weft/comm/communicator.hpp"
#include "weft/comm/network.hpp"
#include "weft/comm/poller.hpp"
#include "weft/comm/schedule.hpp"

namespace weft::comm {

class MpiTransfer;

// A communicator and its scratch memory. No two transfers on it can take each other's messages,
// whenever the ranks poll: reductions run one at a time in the order of their starts, with a tag
// for each strand, and every other collective posts all its messages when it starts, under one
// more tag.
struct Channel {
  explicit Channel(Communicator communicator) : ranks(std::move(communicator)) {}

  Communicator ranks;
  std::unique_ptr<std::byte[]> scratch;  // from the first reduction on
  std::vector<MpiTransfer*> queue;       // the first one is running
  std::size_t reductions = 0;            // prepared, and so the most that can be queued
};

// Runs a schedule as MPI messages.
class MpiTransfer final : public Transfer {
 public:
  // The first tag that transfers leave free.
  static constexpr int kFreeTag = kStrands + 1;

  MpiTransfer(const Collective& collective, std::vector<Strand> strands, Channel& channel,
              Poller& poller);
  ~MpiTransfer() override;

  void start(const void* input, void* output) override;
  void wait() override;

 private:
  // The progress of one strand.
  struct Cursor final : Poller::Listener {
    void completed() override;

    MpiTransfer* transfer = nullptr;
    Strand rounds;
    int tag = 0;
    std::byte* scratch = nullptr;
    std::size_t round = 0;
    std::size_t pending = 0;  // messages of that round
  };

  void launch();
  void advance(Cursor& cursor);
  void assign(const Cursor& cursor);
  void serve_queue();
  std::byte* target(const Cursor& cursor, Place place) const;
  const std::byte* source(const Cursor& cursor, Place place) const;

  Channel& channel_;
  Poller& poller_;
  Index element_bytes_;
  CombineLoop combine_;  // null unless this is a reduction
  std::vector<Cursor> cursors_;
  std::size_t most_messages_ = 0;

  const std::byte* input_ = nullptr;
  std::byte* output_ = nullptr;
  std::size_t unfinished_ = 0;  // strands
};

}  // namespace weft::comm
