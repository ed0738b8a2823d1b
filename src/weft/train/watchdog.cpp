#include "weft/train/watchdog.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <future>
#include <map>
#include <vector>

#include "weft/runtime/session.hpp"
#include "weft/train/files.hpp"

namespace weft::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kWaiting = "waiting in ";
constexpr std::string_view kStuck = "stuck in ";
// For the rank that reports to end the job, before the others do it themselves.
constexpr double kPatienceSeconds = 15;
constexpr double kStartUpSeconds = 600;

double tick_seconds(double stall_seconds) { return std::min(1.0, stall_seconds / 20); }
// Ranks come to a halt at different moments, so their notes come at different moments too.
double gathering_seconds(double stall_seconds) { return std::clamp(stall_seconds / 4, 3.0, 60.0); }

fs::path note_file(const Watchdog::Settings& settings, int rank) {
  return settings.notes / fmt::format("rank-{}", rank);
}

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr int kMost = 8;
  if (ranks.size() == 1) return fmt::format("rank {} is", ranks[0]);
  const int more = std::max(0, length(ranks) - kMost);
  return fmt::format("ranks {}{} are", fmt::join(ranks.begin(), ranks.end() - more, ", "),
                     more > 0 ? fmt::format(" and {} more", more) : "");
}

std::string summarise_notes(const Watchdog::Settings& settings) {
  std::map<std::string, std::vector<int>> ranks_by_note;
  for (int rank = 0; rank < settings.ranks; ++rank) {
    ranks_by_note[read_text(note_file(settings, rank)).value_or("")].push_back(rank);
  }
  std::vector<std::string> late;
  std::vector<std::string> waiting;
  for (const auto& [note, ranks] : ranks_by_note) {
    if (note.starts_with(kWaiting)) {
      waiting.push_back(name_ranks(ranks) + " " + note);
    } else {
      late.push_back(name_ranks(ranks) + " late, " +
                     (note.empty() ? "with no sign of life" : note));
    }
  }
  late.insert(late.end(), waiting.begin(), waiting.end());
  return fmt::format("{}", fmt::join(late, "; "));
}

// Nothing if another rank gives the verdict.
std::optional<std::string> confer(const Watchdog::Settings& settings, const std::string& note) {
  fs::create_directories(settings.notes);
  replace_text(note_file(settings, settings.rank), note);
  if (!create_exclusively(settings.notes / "reporter", std::to_string(settings.rank))) return {};
  const Stopwatch waited;
  for (int rank = 0; rank < settings.ranks; ++rank) {
    while (!fs::exists(note_file(settings, rank)) &&
           waited.seconds() < gathering_seconds(settings.stall_seconds)) {
      sleep_seconds(0.05);
    }
  }
  return summarise_notes(settings);
}

// Whether a thread runs or wants to, however busy the node is. True if that cannot be told.
bool is_runnable(pid_t thread) {
  std::string line;
  std::getline(std::ifstream(fmt::format("/proc/self/task/{}/stat", thread)), line);
  const std::size_t name_end = line.rfind(") ");
  return name_end == std::string::npos || line[name_end + 2] == 'R';
}

}  // namespace

Watchdog::Watchdog(Settings settings) : settings_(std::move(settings)) {
  if (settings_.stall_seconds <= 0 || !settings_.on_stall) return;
  thread_ = gettid();
  ticker_.emplace(tick_seconds(settings_.stall_seconds), [this] { tick(); });
}

void Watchdog::enter(const char* operation, Work work) {
  operation_ = operation;
  work_ = work;
  ++beats_;
}

void Watchdog::follow(const Activity* activity) {
  const std::lock_guard lock(mutex_);
  activity_ = activity;
}

// Time is counted in ticks, so a job that the scheduler suspends as a whole has not stalled.
void Watchdog::tick() {
  const std::lock_guard lock(mutex_);
  if (const auto fault = activity_ == nullptr ? std::nullopt : activity_->fault()) {
    settings_.on_stall(fmt::format("rank {}: {}", settings_.rank, *fault));
  }
  const double period = tick_seconds(settings_.stall_seconds);
  const std::uint64_t beats = beats_ + (activity_ == nullptr ? 0 : activity_->beats.load());
  quiet_seconds_ = beats == beats_seen_ ? quiet_seconds_ + period : 0;
  beats_seen_ = beats;
  if (quiet_seconds_ == 0) {
    asleep_seconds_ = 0;
    return;
  }
  if (!is_runnable(thread_)) asleep_seconds_ += period;
  const double limit =
      std::max(settings_.stall_seconds, work_ == Work::start_up ? kStartUpSeconds : 0);
  if (quiet_seconds_ >= limit) bark(asleep_seconds_ < quiet_seconds_ / 2);
}

void Watchdog::bark(bool spinning) {
  const char* instruction = activity_ == nullptr ? nullptr : activity_->operation.load();
  // MPI spins while it waits, whereas a rank that hangs in the file system sleeps.
  bool waits = work_ == Work::waiting || (work_ != Work::alone && spinning);
  if (instruction != nullptr) waits = activity_->waiting;
  const std::string note = fmt::format("{}'{}'", waits && settings_.ranks > 1 ? kWaiting : kStuck,
                                       instruction != nullptr ? instruction : operation_.load());

  // The file system may be the very thing that hangs, so this thread stays out of it.
  std::promise<std::string> promise;
  std::future<std::string> verdict = promise.get_future();
  std::thread([settings = settings_, note, promise = std::move(promise)]() mutable {
    try {
      if (const auto summary = confer(settings, note)) return promise.set_value(*summary);
    } catch (const std::exception& error) {
      return promise.set_value(
          fmt::format("rank {} is {} ({})", settings.rank, note, error.what()));
    }
    while (true) sleep_seconds(kPatienceSeconds);  // keeps the promise open until the job ends
  }).detach();

  const std::chrono::duration<double> patience(gathering_seconds(settings_.stall_seconds) +
                                               kPatienceSeconds);
  const bool conferred = verdict.wait_for(patience) == std::future_status::ready;
  settings_.on_stall(fmt::format(
      "the job has stalled for {} (output.stall_limit): {}", format_duration(quiet_seconds_),
      conferred ? verdict.get() : fmt::format("rank {} is {}", settings_.rank, note)));
}

}  // namespace weft::train
