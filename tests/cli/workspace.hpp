#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "support/command.hpp"

namespace weft::test {

using Words = std::vector<std::string>;

// Something that happens to one rank, just before a system call on a file.
struct Fault {
  std::string call;  // write, pread, pwrite, fallocate, fsync, flock, rename, symlink or remove
  std::string file;  // part of its path, in which $ stands for the end
  // "signal" raises `value`; "fail" gives the error `value` from then on; "starve" leaves the rank
  // `value` MiB; "hang" never returns; "hold" creates the file `held` and waits for the file `go`.
  std::string action;
  int value = 0;
  int rank = 0;
  int skip = 0;       // so many such calls pass first
  std::string after;  // calls count only once this file exists
};

// Exists once a run has started up, just before its first step.
inline const char* const kStarted = "run/plan.yaml";

// A directory with deck.yaml, a small classifier that has dropout and batch norm, and its data: 21
// training samples in batches of 8, 8 and 5, and 21 test samples. The run directory is `run`.
class Workspace : public TemporaryDirectory {
 public:
  Workspace();

  // <split>_x.npy, with 5 features, and <split>_label.npy, with classes 0 to 2.
  void write_split(const std::string& split, int samples) const;
  void set_feature(const std::string& split, int sample, float value) const;
  void set_label(const std::string& split, int sample, std::int64_t value) const;

  // These are `weft run deck.yaml overrides...`.
  Command command(int ranks, const Words& overrides, const Fault& fault = {}) const;
  CommandResult train(int ranks, const Words& overrides = {}, const Fault& fault = {}) const;
  CommandResult weft(const Words& arguments, int ranks = 1) const;

  std::vector<MetricsLine> metrics(const std::string& split = "train") const;
  // Every number of metrics.jsonl but the times, in order.
  std::vector<double> history() const;
  Words files(const std::string& folder = "run/checkpoints") const;  // sorted
  bool has(const std::string& name) const;
  // What `weft inspect` says, which includes the checksum of every tensor.
  std::string fingerprint(const std::string& file = "run/latest.h5") const;
  void remove_run() const;
};

std::string step_file(int step);  // "step-00000004.h5"
int occurrences(const std::string& text, const std::string& part);
// The largest of |a - b| / max(|b|, 1e-3), and infinite if the lengths differ or either has a NaN.
double distance(const std::vector<double>& a, const std::vector<double>& b);

}  // namespace weft::test
