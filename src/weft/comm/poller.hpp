#pragma once

#include <mpi.h>

#include <cstddef>
#include <vector>

namespace weft::comm {

// All of a rank's messages in flight. They are tested as one, so waiting for any moves them all.
class Poller {
 public:
  class Listener {
   public:
    // One of its messages is complete. It may post more.
    virtual void completed() = 0;

   protected:
    ~Listener() = default;
  };

  // Makes room for this many more messages at a time, so that posting them allocates nothing.
  void reserve(std::size_t messages);
  // Gives that room back.
  void release(std::size_t messages) { reserved_ -= messages; }

  void send(const void* data, int bytes, int peer, int tag, MPI_Comm ranks, Listener& listener);
  void receive(void* data, int bytes, int peer, int tag, MPI_Comm ranks, Listener& listener);
  // Cancels a listener's messages. Only for unwinding after an error: their peers are stranded.
  void abandon(const Listener& listener);

  // Handles messages for as long as they complete without a wait.
  void poll();
  // Blocks until at least one message is complete.
  void wait_for_some();

 private:
  MPI_Request* add(Listener& listener);
  void notify(int completed);
  void drop_completed();

  std::size_t reserved_ = 0;
  std::vector<MPI_Request> requests_;
  std::vector<Listener*> listeners_;  // of each request
  std::vector<int> indices_;
  std::vector<Listener*> due_;
};

}  // namespace weft::comm
