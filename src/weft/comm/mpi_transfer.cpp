#include "weft/comm/mpi_transfer.hpp"

#include <algorithm>
#include <cstring>

#include "weft/base/error.hpp"

namespace weft::comm {

MpiTransfer::MpiTransfer(const Collective& collective, std::vector<Strand> strands,
                         Channel& channel, Poller& poller)
    : channel_(channel),
      poller_(poller),
      element_bytes_(static_cast<Index>(size_of(collective.dtype))),
      combine_(reduces(collective) ? combine_loop(collective.dtype, collective.combiner) : nullptr),
      cursors_(strands.size()) {
  if (combine_ != nullptr) {
    if (!channel_.scratch) {
      channel_.scratch = std::make_unique_for_overwrite<std::byte[]>(kStrands * kWindowBytes);
    }
    channel_.queue.reserve(++channel_.reductions);
  }
  for (int i = 0; i < length(strands); ++i) {
    Cursor& cursor = cursors_[i];
    cursor.transfer = this;
    cursor.rounds = std::move(strands[i]);
    cursor.tag = combine_ != nullptr ? i : kStrands;
    if (combine_ != nullptr) cursor.scratch = &channel_.scratch[i * kWindowBytes];
    std::size_t most = 0;
    for (const Round& round : cursor.rounds) {
      most = std::max(most, round.sends.size() + round.receives.size());
    }
    most_messages_ += most;
  }
  poller_.reserve(most_messages_);
}

MpiTransfer::~MpiTransfer() {
  for (const Cursor& cursor : cursors_) {
    if (cursor.pending > 0) poller_.abandon(cursor);
  }
  poller_.release(most_messages_);
  std::erase(channel_.queue, this);
  if (combine_ != nullptr) --channel_.reductions;
}

void MpiTransfer::start(const void* input, void* output) {
  require(unfinished_ == 0, "a transfer is complete before it starts again");
  input_ = static_cast<const std::byte*>(input);
  output_ = static_cast<std::byte*>(output);
  unfinished_ = cursors_.size();
  if (combine_ == nullptr) {
    launch();
    return;
  }
  if (unfinished_ == 0) return;
  channel_.queue.push_back(this);
  if (channel_.queue.size() > 1) return;
  launch();
  serve_queue();
}

void MpiTransfer::wait() {
  while (unfinished_ > 0) poller_.wait_for_some();
}

void MpiTransfer::Cursor::completed() {
  if (--pending > 0) return;
  transfer->assign(*this);
  ++round;
  transfer->advance(*this);
  transfer->serve_queue();
}

void MpiTransfer::launch() {
  for (Cursor& cursor : cursors_) {
    cursor.round = 0;
    advance(cursor);
  }
}

// Posts the strand's next round that has messages.
void MpiTransfer::advance(Cursor& cursor) {
  MPI_Comm ranks = channel_.ranks.handle();
  const auto bytes = [&](const Round::Message& m) {
    return static_cast<int>(m.count * element_bytes_);
  };
  for (; cursor.round < cursor.rounds.size(); ++cursor.round) {
    const Round& round = cursor.rounds[cursor.round];
    cursor.pending = round.sends.size() + round.receives.size();
    for (const Round::Message& m : round.receives) {
      poller_.receive(target(cursor, m.at), bytes(m), m.peer, cursor.tag, ranks, cursor);
    }
    for (const Round::Message& m : round.sends) {
      poller_.send(source(cursor, m.at), bytes(m), m.peer, cursor.tag, ranks, cursor);
    }
    if (cursor.pending > 0) return;
    assign(cursor);
  }
  --unfinished_;
}

void MpiTransfer::assign(const Cursor& cursor) {
  for (const Assignment& assignment : cursor.rounds[cursor.round].assignments) {
    std::byte* out = target(cursor, {Place::Buffer::output, assignment.offset});
    const std::byte* left = source(cursor, assignment.left);
    if (assignment.right) {
      combine_(out, left, source(cursor, *assignment.right), assignment.count);
    } else if (out != left && assignment.count > 0) {
      std::memcpy(out, left, assignment.count * element_bytes_);
    }
  }
}

// Hands the channel on from each reduction that is complete to the next.
void MpiTransfer::serve_queue() {
  std::vector<MpiTransfer*>& queue = channel_.queue;
  while (!queue.empty() && queue.front()->unfinished_ == 0) {
    queue.erase(queue.begin());
    if (!queue.empty()) queue.front()->launch();
  }
}

std::byte* MpiTransfer::target(const Cursor& cursor, Place place) const {
  return (place.buffer == Place::Buffer::output ? output_ : cursor.scratch) +
         place.offset * element_bytes_;
}

const std::byte* MpiTransfer::source(const Cursor& cursor, Place place) const {
  return place.buffer == Place::Buffer::input ? input_ + place.offset * element_bytes_
                                              : target(cursor, place);
}

}  // namespace weft::comm
