#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

// Runs the built `weft` as a user would. Link weft_test_command. Failures here throw.
namespace weft::test {

// A new directory, removed with its contents at the end of its life.
class TemporaryDirectory {
 public:
  TemporaryDirectory();
  TemporaryDirectory(const TemporaryDirectory&) = delete;
  TemporaryDirectory& operator=(const TemporaryDirectory&) = delete;
  ~TemporaryDirectory();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  // Creates the folders on the way, and returns the whole path.
  std::string write(const std::string& name, const std::string& bytes) const;
  std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& file);

struct Command {
  std::vector<std::string> arguments;
  int ranks = 1;                         // one rank starts without the launcher
  std::filesystem::path directory;       // the working directory
  std::vector<std::string> environment;  // NAME=VALUE, for the ranks but not the launcher
  std::string program;                   // empty for the built `weft`
  double timeout_seconds = 300;          // generous, since the machine may be busy
};

struct CommandResult {
  int status = 0;  // 128 plus the signal for a process that was killed
  std::string out;
  std::string err;
};

// A command running in the background. It is killed, with all its ranks, at the end of its life.
class Process {
 public:
  explicit Process(const Command& command);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  bool running();
  // These two throw, with the output so far, when the command's time is up. The second also
  // throws if the command ends first.
  CommandResult wait();
  void wait_until(const std::function<bool()>& condition);

  std::string out() const;
  std::string err() const;
  // To the launcher, or to the only rank.
  void signal(int number) const;
  void signal_rank(int rank, int number) const;
  // SIGKILL to the launcher and every rank. Returns when they are gone.
  void kill();

 private:
  void pause_or_time_out();

  TemporaryDirectory scratch_;
  pid_t pid_ = -1;
  int ranks_ = 1;
  double deadline_ = 0;
  std::optional<int> status_;
};

CommandResult run(const Command& command);
// `weft arguments...` in that directory.
CommandResult run_weft(const TemporaryDirectory& directory, int ranks,
                       const std::vector<std::string>& arguments);

struct MetricsLine {
  std::int64_t step = 0;
  std::string split;
  std::map<std::string, double> values;  // NaN for null

  double operator[](const std::string& name) const;
};

// The lines of one split in a run directory's metrics.jsonl. Throws if any line is not JSON.
std::vector<MetricsLine> read_metrics(const std::filesystem::path& run_directory,
                                      const std::string& split = "train");

}  // namespace weft::test
