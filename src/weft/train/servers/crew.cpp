#include "weft/train/servers/crew.hpp"

#include <utility>

#include "weft/base/shape.hpp"
#include "weft/kernels/side_thread.hpp"

namespace weft::train {

Crew::Crew(int members, std::function<void(int)> job) : job_(std::move(job)), members_(members) {
  try {
    for (int i = 0; i < members; ++i) members_[i].thread = std::thread(&Crew::work, this, i);
  } catch (...) {
    dismiss();
    throw;
  }
}

Crew::~Crew() { dismiss(); }

void Crew::dismiss() {
  for (Member& member : members_) {
    member.status = Status::dismissed;
    member.status.notify_all();
    if (member.thread.joinable()) member.thread.join();
  }
}

void Crew::work(int index) {
  kernels::become_side_thread();
  Member& member = members_[index];
  for (Status seen = member.status; seen != Status::dismissed; seen = member.status) {
    if (seen != Status::working) {
      member.status.wait(seen);
      continue;
    }
    try {
      job_(index);
    } catch (...) {
      member.error = std::current_exception();
    }
    member.status.compare_exchange_strong(seen, Status::finished);
  }
}

void Crew::start(int member) {
  ++started_;
  members_[member].status = Status::working;
  members_[member].status.notify_all();
}

std::optional<int> Crew::collect() {
  for (int i = 0; i < length(members_); ++i) {
    Member& member = members_[i];
    if (member.status != Status::finished) continue;
    member.status = Status::idle;
    --started_;
    if (member.error) std::rethrow_exception(std::exchange(member.error, nullptr));
    return i;
  }
  return std::nullopt;
}

}  // namespace weft::train
