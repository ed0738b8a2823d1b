#include "cli/workspace.hpp"

#include <algorithm>
#include <cmath>
#include <fstream>
#include <limits>
#include <stdexcept>

namespace weft::test {
namespace {

namespace fs = std::filesystem;

constexpr int kFeatures = 5;
constexpr std::size_t kHeaderBytes = 128;

constexpr const char* kDeck = R"(vars: {width: 7, p: 0.25}
inputs:
  x: {shape: [batch, 5], dtype: f32}
  label: {shape: [batch], dtype: i64}
model:
  - {op: linear, name: up, in: x, features: $width, bias: false}
  - {op: batch_norm, name: norm}
  - {op: tanh}
  - {op: dropout, p: $p}
  - {op: linear, name: logits, features: 3}
  - {op: cross_entropy, name: loss, in: [logits, label]}
  - {op: accuracy, name: accuracy, in: [logits, label]}
data:
  batch: 8
  train: {x: {file: train_x.npy}, label: {file: train_label.npy}}
  test: {x: {file: test_x.npy}, label: {file: test_label.npy}}
train:
  steps: 12
  seed: 3
  metrics: [accuracy]
  optimizer: {kind: adamw, lr: 0.05}
  schedule: {kind: cosine, warmup: 2}
output: {dir: run, log_every: 4, checkpoint_every: 4, keep: 2}
)";

template <class T>
std::string npy(const std::string& type, const std::string& shape, const std::vector<T>& values) {
  std::string bytes("\x93NUMPY\x01\x00\x76\x00", 10);
  bytes += "{'descr': '" + type + "', 'fortran_order': False, 'shape': (" + shape + "), }";
  bytes.resize(kHeaderBytes - 1, ' ');
  return (bytes + '\n')
      .append(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T));
}

template <class T>
void patch(const fs::path& file, int index, T value) {
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  stream.seekp(static_cast<std::streamoff>(kHeaderBytes + index * sizeof(T)));
  stream.write(reinterpret_cast<const char*>(&value), sizeof(T));
}

}  // namespace

Workspace::Workspace() {
  write("deck.yaml", kDeck);
  write_split("train", 21);
  write_split("test", 21);
}

void Workspace::write_split(const std::string& split, int samples) const {
  std::vector<float> x;
  std::vector<std::int64_t> labels;
  for (int sample = 0; sample < samples; ++sample) {
    labels.push_back(sample % 3);
    for (int feature = 0; feature < kFeatures; ++feature) {
      const double noise = std::sin(static_cast<double>((x.size() + split.size()) * x.size()));
      x.push_back(static_cast<float>(noise + (feature == sample % 3 ? 1 : 0)));
    }
  }
  write(split + "_x.npy", npy("<f4", std::to_string(samples) + ", 5", x));
  write(split + "_label.npy", npy("<i8", std::to_string(samples) + ",", labels));
}

void Workspace::set_feature(const std::string& split, int sample, float value) const {
  patch(path() / (split + "_x.npy"), sample * kFeatures, value);
}

void Workspace::set_label(const std::string& split, int sample, std::int64_t value) const {
  patch(path() / (split + "_label.npy"), sample, value);
}

Command Workspace::command(int ranks, const Words& overrides, const Fault& fault) const {
  Command command{.arguments = {"run", "deck.yaml"}, .ranks = ranks, .directory = path()};
  command.arguments.insert(command.arguments.end(), overrides.begin(), overrides.end());
  if (fault.call.empty()) return command;
  command.environment = {std::string("LD_PRELOAD=") + WEFT_FAULTS_LIBRARY,
                         "FAULT_CALL=" + fault.call,
                         "FAULT_FILE=" + fault.file,
                         "FAULT_ACTION=" + fault.action,
                         "FAULT_VALUE=" + std::to_string(fault.value),
                         "FAULT_RANK=" + std::to_string(fault.rank),
                         "FAULT_SKIP=" + std::to_string(fault.skip),
                         "FAULT_AFTER=" + fault.after};
  return command;
}

CommandResult Workspace::train(int ranks, const Words& overrides, const Fault& fault) const {
  return run(command(ranks, overrides, fault));
}

CommandResult Workspace::weft(const Words& arguments, int ranks) const {
  return run_weft(*this, ranks, arguments);
}

std::vector<MetricsLine> Workspace::metrics(const std::string& split) const {
  return read_metrics(path() / "run", split);
}

std::vector<double> Workspace::history() const {
  std::vector<double> numbers;
  for (const char* split : {"train", "test"}) {
    for (const MetricsLine& line : metrics(split)) {
      numbers.push_back(static_cast<double>(line.step));
      for (const auto& [name, value] : line.values) {
        if (name != "seconds") numbers.push_back(value);
      }
    }
  }
  return numbers;
}

Words Workspace::files(const std::string& folder) const {
  Words names;
  if (!has(folder)) return names;
  for (const auto& entry : fs::directory_iterator(path() / folder)) {
    names.push_back(entry.path().filename());
  }
  std::ranges::sort(names);
  return names;
}

bool Workspace::has(const std::string& name) const { return fs::exists(path() / name); }

std::string Workspace::fingerprint(const std::string& file) const {
  const CommandResult result = weft({"inspect", file});
  if (result.status != 0) throw std::runtime_error("cannot inspect " + file + ": " + result.err);
  return result.out;
}

void Workspace::remove_run() const { fs::remove_all(path() / "run"); }

std::string step_file(int step) {
  const std::string digits = std::to_string(step);
  return "step-" + std::string(8 - digits.size(), '0') + digits + ".h5";
}

int occurrences(const std::string& text, const std::string& part) {
  int count = 0;
  for (auto at = text.find(part); at != std::string::npos; at = text.find(part, at + 1)) ++count;
  return count;
}

double distance(const std::vector<double>& a, const std::vector<double>& b) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (a.size() != b.size()) return kInfinity;
  double largest = 0;
  for (std::size_t i = 0; i < a.size(); ++i) {
    const double relative = std::abs(a[i] - b[i]) / std::max(std::abs(b[i]), 1e-3);
    if (std::isnan(relative)) return kInfinity;
    largest = std::max(largest, relative);
  }
  return largest;
}

}  // namespace weft::test
