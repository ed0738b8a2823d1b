#include "weft/comm/mailbox.hpp"

#include <limits>

#include "weft/base/error.hpp"
#include "weft/base/shape.hpp"
#include "weft/comm/world.hpp"

namespace weft::comm {
namespace {

constexpr int kTag = 0;

std::size_t words_for(std::size_t bytes) {
  return (bytes + sizeof(std::uint64_t) - 1) / sizeof(std::uint64_t);
}

int take_probed(const MPI_Status& status, MPI_Comm ranks, Message& message) {
  int words = 0;
  check(MPI_Get_count(&status, MPI_UINT64_T, &words), "MPI_Get_count");
  message.clear();
  check(MPI_Recv(message.extend(words * sizeof(std::uint64_t)), words, MPI_UINT64_T,
                 status.MPI_SOURCE, kTag, ranks, MPI_STATUS_IGNORE),
        "MPI_Recv");
  return status.MPI_SOURCE;
}

}  // namespace

std::byte* Message::extend(std::size_t bytes) {
  const std::size_t start = size_;
  size_ += words_for(bytes);
  if (size_ > words_.size()) words_.resize(size_);
  return reinterpret_cast<std::byte*>(words_.data() + start);
}

const std::byte* Message::next(std::size_t bytes) {
  const std::size_t start = taken_;
  taken_ += words_for(bytes);
  require(taken_ <= size_, "a message holds what is taken from it");
  return reinterpret_cast<const std::byte*>(words_.data() + start);
}

Mailbox::Mailbox(const World& world)
    : ranks_(Communicator::duplicate(world.handle())),
      outgoing_(world.size()),
      sends_(world.size(), MPI_REQUEST_NULL) {}

// A send is left only when an error ends the job.
Mailbox::~Mailbox() {
  for (MPI_Request& request : sends_) {
    if (request == MPI_REQUEST_NULL) continue;
    MPI_Cancel(&request);
    MPI_Request_free(&request);
  }
}

Message& Mailbox::compose(int peer) {
  check(MPI_Wait(&sends_.at(peer), MPI_STATUS_IGNORE), "MPI_Wait");
  outgoing_[peer].clear();
  return outgoing_[peer];
}

void Mailbox::send(int peer) {
  const Message& message = outgoing_.at(peer);
  if (message.size_ > static_cast<std::size_t>(std::numeric_limits<int>::max()))
    throw Error("a message between a worker and a server has 16 GiB or more; use more servers");
  check(MPI_Isend(message.words_.data(), static_cast<int>(message.size_), MPI_UINT64_T, peer, kTag,
                  ranks_.handle(), &sends_[peer]),
        "MPI_Isend");
}

int Mailbox::receive(Message& message) {
  MPI_Status status;
  check(MPI_Probe(MPI_ANY_SOURCE, kTag, ranks_.handle(), &status), "MPI_Probe");
  return take_probed(status, ranks_.handle(), message);
}

std::optional<int> Mailbox::try_receive(Message& message) {
  MPI_Status status;
  int arrived = 0;
  check(MPI_Iprobe(MPI_ANY_SOURCE, kTag, ranks_.handle(), &arrived, &status), "MPI_Iprobe");
  if (arrived == 0) return std::nullopt;
  return take_probed(status, ranks_.handle(), message);
}

void Mailbox::flush() {
  check(MPI_Waitall(length(sends_), sends_.data(), MPI_STATUSES_IGNORE), "MPI_Waitall");
}

}  // namespace weft::comm
