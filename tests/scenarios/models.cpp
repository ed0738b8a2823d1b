#include "models.hpp"

#include <fmt/core.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <set>
#include <sstream>
#include <stdexcept>

namespace weft::test {
namespace {

// The bundle for a GPU node has its own copy of the files.
std::filesystem::path source_dir() {
  const char* moved = std::getenv("WEFT_SOURCE_DIR");
  return moved != nullptr ? moved : WEFT_SOURCE_DIR;
}

}  // namespace

std::string source_file(const std::string& path) {
  const std::ifstream file(source_dir() / path, std::ios::binary);
  if (!file) throw std::runtime_error("cannot read " + path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return bytes.str();
}

std::string model(const std::string& name) {
  return source_file("tests/fixtures/" + name + ".yaml");
}

std::string make_deck(int batch, const std::vector<Input>& inputs, const std::string& layers) {
  std::string deck = "model:" + layers + "\n";
  if (!inputs.empty()) {
    std::string sources;
    deck += "inputs:\n";
    for (const Input& input : inputs) {
      deck += fmt::format("  {}: {{shape: [batch{}{}], dtype: {}}}\n", input.name,
                          input.sample_shape.empty() ? "" : ", ", input.sample_shape,
                          input.classes > 0 ? "i64" : "f32");
      sources += fmt::format("    {}: {{random: {}}}\n", input.name,
                             input.classes > 0 ? std::to_string(input.classes) : "normal");
    }
    deck += fmt::format("data:\n  batch: {}\n  train:\n{}", batch, sources);
  }
  if (layers.find("name: loss") != std::string::npos) {
    deck += "train: {steps: 10, precision: f64, optimizer: {kind: sgd, lr: 0.05}}\n";
  }
  return deck;
}

std::string chain_deck() {
  return make_deck(8, {{"x", "3"}, {"label", "", 5}}, R"(
  - {op: linear, name: stem, in: x, features: 7}
  - {block: layer, name: l, repeat: 7}
  - {op: add, name: joined, in: [stem, l.6]}
  - {op: linear, name: head, features: 5}
  - {op: cross_entropy, name: loss, in: [head, label]}
  - {op: accuracy, name: accuracy, in: [head, label]}
blocks:
  layer:
    - {op: linear, name: fc, features: 7, init: {normal: 0.4}}
    - {op: tanh})");
}

std::string on_mesh(const std::string& axes, const std::string& pins, const std::string& more) {
  return fmt::format("{{mesh: {{{}}}, data: dp{}{}}}", axes,
                     pins.empty() ? "" : ", shard: {" + pins + "}",
                     more.empty() ? "" : ", " + more);
}

std::vector<ExampleLayout> example_layouts() {
  std::set<std::string> files;
  for (const auto& entry : std::filesystem::directory_iterator(source_dir() / "inputs/layouts")) {
    files.insert(entry.path().filename().string());
  }
  std::vector<ExampleLayout> layouts;
  layouts.reserve(files.size());
  for (const std::string& file : files) {
    layouts.push_back({file.substr(0, file.rfind('_')), "inputs/layouts/" + file});
  }
  return layouts;
}

}  // namespace weft::test
