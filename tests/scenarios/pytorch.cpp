// Ten steps of each model in tests/fixtures against the numbers that PyTorch gave.

#include <gtest/gtest.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "models.hpp"
#include "support/trial.hpp"

namespace weft::test {
namespace {

struct Fixture {
  Trial trial;
  Outcome expected;
};

// A tensor's name is <part>/<name>; make.py lists the parts.
Fixture load(const std::string& name) {
  const std::string bytes = source_file("tests/fixtures/" + name + ".safetensors");
  std::uint64_t header_size = 0;
  std::memcpy(&header_size, bytes.data(), sizeof header_size);
  auto header = nlohmann::json::parse(bytes.substr(sizeof header_size, header_size));
  const auto settings = nlohmann::json::parse(header["__metadata__"]["weft"].get<std::string>());
  header.erase("__metadata__");

  std::map<std::string, Arrays> parts;
  for (const auto& [key, entry] : header.items()) {
    Array array{entry["shape"].get<Shape>()};
    const DType dtype = entry["dtype"] == "F32" ? DType::f32 : DType::f64;
    std::vector<double> aligned(volume(array.shape));
    const std::size_t start = entry["data_offsets"][0].get<std::size_t>();
    std::memcpy(aligned.data(), &bytes.at(sizeof header_size + header_size + start),
                aligned.size() * size_of(dtype));
    for (int i = 0; i < length(aligned); ++i) {
      array.values.push_back(load_element(dtype, aligned.data(), i));
    }
    const std::size_t slash = key.find('/');
    parts[key.substr(0, slash)][key.substr(slash + 1)] = std::move(array);
  }

  Fixture fixture;
  Trial& trial = fixture.trial;
  trial.deck = model(settings["deck"].get<std::string>());
  trial.overrides = settings["overrides"].get<std::vector<std::string>>();
  trial.steps = length(parts.at("curve").at("loss").values);
  trial.gradients = true;
  trial.evaluate = {"loss"};
  trial.feeds = {parts.at("odd"), parts.at("even")};
  trial.state = parts.at("initial");

  Outcome& expected = fixture.expected;
  expected.steps.resize(trial.steps);
  expected.steps[0].outputs = parts.at("first");
  for (const auto& [output, curve] : parts.at("curve")) {
    for (int i = 0; i < trial.steps; ++i)
      expected.steps[i].outputs[output] = {{}, {curve.values[i]}};
  }
  expected.state = parts.at("final");
  expected.evaluation = parts.at("evaluation");
  return fixture;
}

// On one rank and under each layout in f64. The first and the last run the tuned f32 kernels too.
void expect_match(const std::string& name, std::vector<Spread> spreads) {
  SCOPED_TRACE(name);
  auto [trial, expected] = load(name);
  spreads.insert(spreads.begin(), {1, "auto"});
  for (const Spread& spread : spreads) {
    trial.ranks = spread.ranks;
    trial.parallel = spread.parallel;
    EXPECT_TRUE(gives(trial, expected, {1e-11, 1e-14}));
    if (&spread != &spreads.front() && &spread != &spreads.back()) continue;
    Trial single = trial;
    single.overrides.emplace_back("train.precision=f32");
    EXPECT_TRUE(gives(single, expected, {1e-5, 5e-7}));
  }
}

// No value is split on the second axis, so no replica along it may be taken for a partial sum.
const Spread kIdleAxis{4, on_mesh("dp: 2, idle: 2")};

TEST(PyTorch, CnnWithBatchNorm) {
  expect_match("cnn", {kIdleAxis,
                       {3, on_mesh("dp: 1, mp: 3", "c1.weight: [mp], c2.weight: [_, mp]")},
                       {6, on_mesh("dp: 2, p: 3", "image: [dp, _, p]")}});
}

TEST(PyTorch, Gpt) {
  expect_match("gpt", {kIdleAxis,
                       {2, "{mesh: {pp: 2}, pipeline: {axis: pp}, micro_batches: 3}"},
                       {6, on_mesh("dp: 3, mp: 2", kTensorPins)}});
}

TEST(PyTorch, Llama) {
  const std::string pins =
      "h.*.attn.*.weight: [mp], h.*.attn.out.weight: [_, mp], h.*.gate.weight: [mp], "
      "h.*.down.weight: [_, mp], logits.weight: [mp]";
  expect_match("llama", {kIdleAxis,
                         {3, on_mesh("dp: 1, sp: 3", "tokens: [_, sp], targets: [_, sp]")},
                         {4, on_mesh("dp: 1, mp: 4", pins)},
                         {4, on_mesh("dp: 2, mp: 2", pins, "zero: {axis: dp, stage: 3}")}});
}

TEST(PyTorch, UNet) {
  expect_match("unet", {kIdleAxis,
                        {2, on_mesh("dp: 1, mp: 2", "stem.weight: [mp], rise.weight: [mp]")},
                        {6, on_mesh("dp: 1, p: 3, q: 2", "x: [_, _, p, q]")}});
}

TEST(PyTorch, TheOtherLayersAndLosses) {
  expect_match("layers", {kIdleAxis,
                          {2, on_mesh("dp: 2", "", "micro_batches: 2")},
                          {3, on_mesh("dp: 1, p: 3", "x: [_, p]")},
                          {6, on_mesh("dp: 2, mp: 3", "a.weight: [mp], basis: [_, mp]")}});
}

TEST(PyTorch, TextOfDifferentLengths) {
  expect_match("text",
               {kIdleAxis,
                {3, on_mesh("dp: 1, sp: 3", "words: [_, sp]")},
                {2, "{mesh: {pp: 2}, pipeline: {axis: pp}, micro_batches: 3, recompute: [lstm]}"},
                {6, on_mesh("dp: 3, mp: 2", "lstm.weight_*: [mp], attn.q.weight: [mp]")}});
}

TEST(PyTorch, SparseTables) {
  for (const char* name : {"bags", "sparse_adagrad", "sparse_adam"}) {
    expect_match(name,
                 {{3, on_mesh("dp: 3", "", "zero: {axis: dp, stage: 3}")},
                  {3, on_mesh("dp: 3", "embed.weight: [dp]")},
                  {2, on_mesh("dp: 2", "", "micro_batches: 2, passes: {in_place: false}")},
                  {2, "{mesh: {pp: 2}, pipeline: {axis: pp, cuts: [heading]}, micro_batches: 2}"},
                  {8, on_mesh("dp: 2, rows: 2, mp: 2", "embed.weight: [rows, mp]")}});
  }
  auto [dense, expected] = load("bags");
  dense.overrides.emplace_back("vars.sparse=false");
  EXPECT_TRUE(gives(dense, expected, {1e-11, 1e-14}));
}

// The twin lists every path, for the loss and for the best one.
TEST(PyTorch, TaggerWithCrf) {
  expect_match("tagger",
               {kIdleAxis,
                {2, on_mesh("dp: 2", "", "micro_batches: 2, zero: {axis: dp, stage: 2}")},
                {6, on_mesh("dp: 2, mp: 3", "scores.weight: [mp], loss.transitions: [mp]")}});
}

TEST(PyTorch, SpeechWithCtc) {
  expect_match("speech", {kIdleAxis,
                          {3, on_mesh("dp: 1, sp: 3", "frames: [_, sp], letters: [_, sp]")},
                          {8, on_mesh("dp: 4, mp: 2", "conv.weight: [mp], logits.weight: [mp]")}});
}

TEST(PyTorch, NestedLoopsAndBranches) {
  const std::string pins =
      "outer.mix.weight: [mp], outer.inner.fc.weight: [_, mp], routed.else.up.weight: [mp]";
  expect_match("control", {kIdleAxis,
                           {8, on_mesh("dp: 8", "", "zero: {axis: dp, stage: 3}")},
                           {3, "{mesh: {pp: 3}, pipeline: {axis: pp}, recompute: [outer.*]}"},
                           {4, on_mesh("dp: 2, mp: 2", pins)}});
}

TEST(PyTorch, DerivativesInTheLoss) {
  expect_match("physics", {kIdleAxis,
                           {2, "{mesh: {pp: 2}, pipeline: {axis: pp}, micro_batches: 2}"},
                           {6, on_mesh("dp: 3, mp: 2", "a.weight: [mp], attn.k.weight: [mp]")},
                           {3, on_mesh("dp: 3")}});
}

TEST(PyTorch, OptimizersAndSchedules) {
  const std::string pins = "up.weight: [mp], down.weight: [_, mp]";
  const std::string stages = "pipeline: {axis: pp, cuts: [down]}, micro_batches: 2";
  for (const char* name : {"momentum", "nesterov", "adagrad", "adam", "adamw"}) {
    expect_match(name, {{3, on_mesh("dp: 3")},
                        {4, on_mesh("pp: 2, dp: 2", "", stages + ", zero: {axis: dp, stage: 1}")},
                        {4, on_mesh("dp: 2, mp: 2", pins, "zero: {axis: dp, stage: 3}")}});
  }
}

}  // namespace
}  // namespace weft::test
