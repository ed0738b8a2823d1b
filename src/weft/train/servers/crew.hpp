#pragma once

#include <atomic>
#include <cstdint>
#include <exception>
#include <functional>
#include <optional>
#include <thread>
#include <vector>

namespace weft::train {

// Side threads (kernels/side_thread.hpp) that do their jobs at the same time. They share no lock.
// One other thread calls all of this.
class Crew {
 public:
  Crew(int members, std::function<void(int member)> job);
  Crew(const Crew&) = delete;
  Crew& operator=(const Crew&) = delete;
  ~Crew();

  // The member must not be at work.
  void start(int member);
  // A member whose job has ended, if there is one. Throws what the job threw.
  std::optional<int> collect();
  bool busy() const { return started_ > 0; }

 private:
  enum class Status : std::uint8_t { idle, working, finished, dismissed };

  struct Member {
    std::atomic<Status> status{Status::idle};
    std::exception_ptr error;
    std::thread thread;
  };

  void work(int index);
  void dismiss();

  std::function<void(int)> job_;
  std::vector<Member> members_;
  int started_ = 0;  // and not yet collected
};

}  // namespace weft::train
