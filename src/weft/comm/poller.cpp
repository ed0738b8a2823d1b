#include "weft/comm/poller.hpp"

#include "weft/base/error.hpp"
#include "weft/base/shape.hpp"
#include "weft/comm/communicator.hpp"

namespace weft::comm {

void Poller::reserve(std::size_t messages) {
  reserved_ += messages;
  if (reserved_ <= indices_.size()) return;
  const std::size_t capacity = 2 * reserved_;
  requests_.reserve(capacity);
  listeners_.reserve(capacity);
  due_.reserve(capacity);
  indices_.resize(capacity);
}

MPI_Request* Poller::add(Listener& listener) {
  require(requests_.size() < reserved_, "room was reserved for every message in flight");
  listeners_.push_back(&listener);
  return &requests_.emplace_back(MPI_REQUEST_NULL);
}

void Poller::send(const void* data, int bytes, int peer, int tag, MPI_Comm ranks,
                  Listener& listener) {
  check(MPI_Isend(data, bytes, MPI_BYTE, peer, tag, ranks, add(listener)), "MPI_Isend");
}

void Poller::receive(void* data, int bytes, int peer, int tag, MPI_Comm ranks, Listener& listener) {
  check(MPI_Irecv(data, bytes, MPI_BYTE, peer, tag, ranks, add(listener)), "MPI_Irecv");
}

void Poller::abandon(const Listener& listener) {
  for (int i = 0; i < length(requests_); ++i) {
    if (listeners_[i] != &listener || requests_[i] == MPI_REQUEST_NULL) continue;
    MPI_Cancel(&requests_[i]);
    MPI_Request_free(&requests_[i]);
  }
  drop_completed();
}

void Poller::poll() {
  // Open MPI looks at the requests first and moves data afterwards, so what one test has completed
  // shows only in the next.
  for (int idle = 0; idle < 2 && !requests_.empty();) {
    int completed = 0;
    check(MPI_Testsome(length(requests_), requests_.data(), &completed, indices_.data(),
                       MPI_STATUSES_IGNORE),
          "MPI_Testsome");
    idle = completed > 0 ? 0 : idle + 1;
    if (completed > 0) notify(completed);
  }
}

void Poller::wait_for_some() {
  require(!requests_.empty(), "a message is in flight while a transfer is unfinished");
  int completed = 0;
  check(MPI_Waitsome(length(requests_), requests_.data(), &completed, indices_.data(),
                     MPI_STATUSES_IGNORE),
        "MPI_Waitsome");
  notify(completed);
}

void Poller::notify(int completed) {
  due_.clear();
  for (int i = 0; i < completed; ++i) due_.push_back(listeners_[indices_[i]]);
  drop_completed();
  for (Listener* listener : due_) listener->completed();
}

void Poller::drop_completed() {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < requests_.size(); ++i) {
    if (requests_[i] == MPI_REQUEST_NULL) continue;
    requests_[kept] = requests_[i];
    listeners_[kept++] = listeners_[i];
  }
  requests_.resize(kept);
  listeners_.resize(kept);
}

}  // namespace weft::comm
