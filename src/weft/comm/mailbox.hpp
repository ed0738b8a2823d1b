#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <type_traits>
#include <vector>

#include "weft/comm/communicator.hpp"

namespace weft::comm {

class World;

// Items in host memory, each aligned to 8 bytes, that are taken in the order in which they were
// put. It keeps its memory when it is cleared.
class Message {
 public:
  void clear() { size_ = taken_ = 0; }
  std::size_t bytes() const { return size_ * sizeof(std::uint64_t); }

  // These two give memory that is valid until the message next grows.
  std::byte* extend(std::size_t bytes);
  const std::byte* next(std::size_t bytes);

  template <class T>
    requires std::is_trivially_copyable_v<T>
  void put(const T& item) {
    std::memcpy(extend(sizeof item), &item, sizeof item);
  }

  template <class T>
  T take() {
    T item;
    std::memcpy(&item, next(sizeof item), sizeof item);
    return item;
  }

  template <class T>
  void put_list(const std::vector<T>& items) {
    put(items.size());
    for (const T& item : items) put(item);
  }

  template <class T>
  std::vector<T> take_list() {
    std::vector<T> items(take<std::size_t>());
    for (T& item : items) item = take<T>();
    return items;
  }

 private:
  friend class Mailbox;

  std::vector<std::uint64_t> words_;
  std::size_t size_ = 0;  // in words, as is the next
  std::size_t taken_ = 0;
};

// Messages between any two ranks, outside the order of a program. Those from one rank to another
// arrive in order. Sending does not block, so ranks cannot wait for each other's receives.
class Mailbox {
 public:
  // Collective.
  explicit Mailbox(const World& world);
  Mailbox(const Mailbox&) = delete;
  Mailbox& operator=(const Mailbox&) = delete;
  ~Mailbox();

  // The next message for a rank, empty. Waits until the one before has left.
  Message& compose(int peer);
  void send(int peer);

  // These take a message from any rank, and return that rank.
  int receive(Message& message);
  std::optional<int> try_receive(Message& message);

  // Waits until all that was sent has left.
  void flush();

 private:
  Communicator ranks_;
  std::vector<Message> outgoing_;  // by peer, as is the next
  std::vector<MPI_Request> sends_;
};

}  // namespace weft::comm
