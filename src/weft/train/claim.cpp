#include "weft/train/claim.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <sstream>

#include "weft/base/error.hpp"

namespace weft::train {
namespace {

constexpr double kHeartbeatSeconds = 2;
constexpr double kLeaseSeconds = 30;
constexpr double kPollSeconds = 0.1;
// Ranks outlive a killed launcher by a moment.
constexpr double kOrphanSeconds = 3;

std::string own_name() {
  const char* job = std::getenv("SLURM_JOB_ID");
  return fmt::format("process {} on {}{}\n", getpid(), host_name(),
                     job == nullptr ? "" : fmt::format(" in Slurm job {}", job));
}

bool died_on_this_host(const std::string& owner, bool locked) {
  std::string word;
  std::string host;
  pid_t pid = 0;
  std::istringstream(owner) >> word >> pid >> word >> host;
  // Killed before it could write its name; a live holder would have the lock.
  if (owner.empty()) return locked;
  if (host != host_name() || pid <= 0) return false;
  return locked || pid == getpid() || (kill(pid, 0) != 0 && errno == ESRCH);
}

double modified(const OpenFile& file) {
  struct stat status{};
  fstat(file.descriptor(), &status);
  return static_cast<double>(status.st_mtim.tv_sec) +
         1e-9 * static_cast<double>(status.st_mtim.tv_nsec);
}

// Opening the file, unlike stat, gets past a network file system's cache of attributes.
std::optional<double> last_touched(const std::filesystem::path& path) {
  try {
    return modified(OpenFile(path, O_RDONLY));
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

Claim::Claim(const std::filesystem::path& directory)
    : owner_file_(directory / ".owner"),
      name_(own_name()),
      lock_(directory / ".lock", O_RDWR | O_CREAT) {
  const bool locked = take_lock();
  if (const auto owner = read_text(owner_file_)) {
    if (!died_on_this_host(*owner, locked)) outwait(*owner);
    std::filesystem::remove(owner_file_);
  }
  if (!create_exclusively(owner_file_, name_)) refuse();
  heartbeat_.emplace(kHeartbeatSeconds, [this] { renew(); });
}

Claim::~Claim() {
  heartbeat_.reset();
  renew();
  if (!lost_) unlink(owner_file_.c_str());
}

void Claim::check() const {
  if (lost_) throw Error("another job has taken over " + owner_file_.parent_path().string());
}

void Claim::confirm() {
  renew();
  check();
}

// False where the file system has no locks.
bool Claim::take_lock() const {
  const Stopwatch waited;
  while (flock(lock_.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK) return false;
    if (waited.seconds() > kOrphanSeconds) refuse();
    sleep_seconds(kPollSeconds);
  }
  return true;
}

// Returns once the owner's claim has lapsed or been given up.
void Claim::outwait(const std::string& owner) const {
  const std::optional<double> touched = last_touched(owner_file_);
  if (!touched) return;
  // Both times come from the file server, so the clocks of the nodes need not agree.
  futimens(lock_.descriptor(), nullptr);
  const double age = std::max(0.0, modified(lock_) - *touched);
  for (const Stopwatch waited; age + waited.seconds() < kLeaseSeconds;) {
    sleep_seconds(kPollSeconds);
    const std::optional<double> latest = last_touched(owner_file_);
    if (!latest) return;
    if (latest != touched) refuse();
  }
  if (read_text(owner_file_).value_or(owner) != owner) refuse();
}

void Claim::renew() noexcept {
  try {
    const auto owner = read_text(owner_file_);
    if (owner && *owner != name_) lost_ = true;
    if (!lost_) utimensat(AT_FDCWD, owner_file_.c_str(), nullptr, 0);
  } catch (const std::exception&) {
    return;  // A passing fault of the file system costs one beat of many.
  }
}

void Claim::refuse() const {
  std::string owner = read_text(owner_file_).value_or("");
  if (!owner.empty()) owner = " (" + owner.substr(0, owner.find('\n')) + ")";
  throw InputError(fmt::format("{} is in use by another job{}; stop it or set another output.dir",
                               owner_file_.parent_path().string(), owner));
}

}  // namespace weft::train
