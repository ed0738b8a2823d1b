#pragma once

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>

#include "weft/train/clock.hpp"
#include "weft/train/files.hpp"

namespace weft::train {

std::string host_name();

// One job's hold on a run directory, kept by one of its ranks.
//
// A file lock settles the matter within a node, and the system drops it when a job is killed. But
// cluster file systems may refuse locks, or grant them on every node at once. So the holder also
// names itself in a file that it keeps touching, and a claim that is no longer touched has lapsed.
class Claim {
 public:
  // Throws InputError if a live job holds the directory.
  explicit Claim(const std::filesystem::path& directory);
  Claim(const Claim&) = delete;
  Claim& operator=(const Claim&) = delete;
  ~Claim();

  // Throws if this job stood still for so long that another has taken over.
  void check() const;
  // The same, but looks now instead of trusting the last heartbeat.
  void confirm();

 private:
  bool take_lock() const;
  void outwait(const std::string& owner) const;
  void renew() noexcept;
  [[noreturn]] void refuse() const;

  std::filesystem::path owner_file_;
  std::string name_;
  OpenFile lock_;
  std::atomic<bool> lost_{false};
  std::optional<Ticker> heartbeat_;
};

}  // namespace weft::train
