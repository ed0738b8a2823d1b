#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "cli/workspace.hpp"
#include "io/files.hpp"
#include "weft/inference/sampling.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::AllOf;
using testing::DoubleNear;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;
using Numbers = std::vector<double>;

// The output of a command that has to succeed.
std::string ok(const CommandResult& result) {
  EXPECT_EQ(result.status, 0) << result.err;
  return result.out;
}

// The one message of a command that has to be refused.
std::string refused(const CommandResult& result) {
  EXPECT_EQ(result.status, 2) << result.err;
  return result.err;
}

// The mean cross entropy of rows of logits.
double cross_entropy(const Values& logits, const std::function<Index(Index)>& label) {
  const Index classes = logits.shape.back();
  const Index rows = volume(logits.shape) / classes;
  double total = 0;
  for (Index row = 0; row < rows; ++row) {
    double sum = 0;
    for (Index c = 0; c < classes; ++c) sum += std::exp(logits.values[row * classes + c]);
    total += std::log(sum) - logits.values[row * classes + label(row)];
  }
  return total / static_cast<double>(rows);
}

// One trained classifier for all tests, exported as model.h5.
class Classifier : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    space.emplace();
    ok(space->train(2, {"output.keep_best=loss", "train.eval_every=4", "data.train.x.scale=0.5",
                        "data.train.x.shift=1", "data.test.x.scale=0.5", "data.test.x.shift=1"}));
    ok(space->weft({"export", "run/best.h5", "--to", "model.h5"}));
  }
  static void TearDownTestSuite() { space.reset(); }

  static CommandResult predict(Words arguments, int ranks = 1) {
    fs::remove(*space / "out.h5");
    arguments.insert(arguments.begin(), "predict");
    arguments.insert(arguments.end(), {"--to", "out.h5"});
    return space->weft(arguments, ranks);
  }

  static Values predicted(const Words& arguments, int ranks = 1,
                          const std::string& name = "logits") {
    ok(predict(arguments, ranks));
    return read_hdf5(*space / "out.h5", name);
  }

  static inline std::optional<Workspace> space;
};

TEST_F(Classifier, TheBestModelPredictsWhatItsEvaluationSaw) {
  double best = INFINITY;
  for (const MetricsLine& line : space->metrics("test")) best = std::min(best, line["loss"]);
  const Values logits = predicted({"model.h5", "x=test_x.npy"});
  EXPECT_EQ(logits.shape, (Shape{21, 3}));
  EXPECT_THAT(ok(predict({"model.h5", "x=test_x.npy", "label=test_label.npy"})),
              HasSubstr("no output needs 'label'"));
  EXPECT_NEAR(cross_entropy(logits, [](Index sample) { return sample % 3; }), best, 1e-5);
}

TEST_F(Classifier, PredictionsAreInInputOrderOnAnyRanksAndLayout) {
  const Numbers serial = predicted({"model.h5", "x=test_x.npy"}).values;
  space->write("split.yaml",
               "parallel: {mesh: {dp: 2, mp: 2}, data: dp, shard: {logits.weight: [mp]}}");
  const std::vector<std::pair<int, Words>> jobs{
      {3, {"--batch", "10"}},  // the last batch has one row
      {4, {"split.yaml"}},
      {2, {"parallel={mesh: {pp: 2}, pipeline: {axis: pp}, micro_batches: 2}"}}};
  for (auto [ranks, arguments] : jobs) {
    arguments.insert(arguments.begin(), {"model.h5", "x=test_x.npy"});
    EXPECT_THAT(predicted(arguments, ranks).values, Pointwise(DoubleNear(1e-5), serial)) << ranks;
  }
}

TEST_F(Classifier, AModelPrunedToAnInnerLayerHoldsOnlyWhatThatNeeds) {
  ok(space->weft({"export", "run", "--to", "up.h5", "--inputs", "x", "--outputs", "up"}));
  EXPECT_THAT(
      ok(space->weft({"inspect", "up.h5"})),
      AllOf(HasSubstr("exported model"), HasSubstr("outputs: up"), HasSubstr("up.weight"),
            Not(HasSubstr("norm.")), Not(HasSubstr("exp_avg")), HasSubstr("checksums: ok")));

  // The deck's scale and shift turn these into unit vectors, which pick out the weight's columns.
  Numbers x(25, -2);
  for (int i = 0; i < 25; i += 6) x[i] = 0;
  add_hdf5(*space / "in.h5", "/a/unit", H5T_IEEE_F64BE, {5, 5}, x);
  add_hdf5(*space / "in.h5", "/a/other", H5T_IEEE_F32LE, {1}, {0});
  const Numbers up = predicted({"up.h5", "x=in.h5:/a/unit"}, 1, "up").values;
  const Numbers weight = read_hdf5(*space / "run/latest.h5", "/params/up.weight").values;
  for (int i = 0; i < 35; ++i) EXPECT_EQ(up.at(i), weight.at(i % 7 * 5 + i / 7));

  EXPECT_THAT(refused(predict({"up.h5", "x=test_x.npy", "--outputs", "logits"})),
              HasSubstr("lacks"));
  EXPECT_THAT(refused(predict({"up.h5", "x=in.h5"})), HasSubstr("/a/other, /a/unit"));
}

TEST_F(Classifier, ExportedSafetensorsStartARunWithTheSameWeights) {
  ok(space->weft({"export", "run", "--to", "w.safetensors"}));
  ok(space->train(1, {"train.init=w.safetensors", "train.seed=9", "train.steps=1",
                      "train.optimizer.lr=0", "output.dir=second"}));
  for (const char* name : {"/params/up.weight", "/params/norm.bias", "/params/logits.weight"}) {
    EXPECT_EQ(read_hdf5(*space / "second/latest.h5", name),
              read_hdf5(*space / "run/latest.h5", name));
  }
  EXPECT_THAT(space->read("w.safetensors"),
              AllOf(HasSubstr("norm.running_var"), Not(HasSubstr("exp_avg"))));
}

TEST_F(Classifier, BadRequestsAreRefusedWithTheCause) {
  const std::vector<std::pair<Words, std::string>> cases{
      {{"export", "run", "--to", "a.onnx"}, ".h5 or .safetensors"},
      {{"export", "run", "--to", "absent/a.h5"}, "directory does not exist"},
      {{"export", "run", "--to", "run/latest.h5"}, "will not replace"},
      {{"export", "run", "--to", "a.h5", "--outputs", "logit"}, "did you mean 'logits'"},
      {{"export", "run", "--to", "a.h5", "--outputs", "loss", "--inputs", "x"}, "input 'label'"},
      {{"predict", "model.h5", "y=test_x.npy", "--to", "a.h5"}, "inputs are: x"},
      {{"predict", "model.h5", "x=test_label.npy", "--to", "a.h5"}, "samples of shape [5]"},
      {{"predict", "run", "x=test_x.npy", "label=test_label.npy", "--outputs", "loss", "--to",
        "a.h5"},
       "no row for each sample"},
      {{"generate", "model.h5", "--prompt", "a"}, "not a byte-level language model"},
      {{"inspect", "deck.yaml"}, "not an HDF5 file"}};
  for (const auto& [arguments, cause] : cases) {
    EXPECT_THAT(refused(space->weft(arguments)), HasSubstr(cause));
  }
  EXPECT_FALSE(space->has("a.h5"));
}

TEST_F(Classifier, ABadSampleOnOneRankEndsPredictionWithOneMessageAndNoFile) {
  Numbers x(100, 0);
  x.back() = 1e300;
  space->write("bad.npy", npy("<f8", {20, 5}, bytes_of(x)));
  EXPECT_EQ(occurrences(refused(predict({"model.h5", "x=bad.npy"}, 2)), "sample 19"), 1);
  EXPECT_THAT(space->files("."), testing::Each(Not(HasSubstr("out.h5"))));
}

TEST_F(Classifier, InspectListsTheContentsAndNamesADamagedTensor) {
  EXPECT_THAT(ok(space->weft({"inspect", "run"})),
              AllOf(HasSubstr("step: 12"), HasSubstr("epoch 4, sample 0"), HasSubstr("best loss"),
                    HasSubstr("[7, 5]"), HasSubstr("up.weight:exp_avg")));
  EXPECT_THAT(ok(space->weft({"inspect", "model.h5", "--deck"})), HasSubstr("batch_norm"));

  const Numbers weight = read_hdf5(*space / "model.h5", "/params/logits.weight").values;
  const std::string bytes = space->read("model.h5");
  const std::size_t at = bytes.find(bytes_of(std::vector<float>(weight.begin(), weight.end())));
  flip_byte(space->write("damaged.h5", bytes), static_cast<Index>(at));
  for (const CommandResult& result :
       {space->weft({"inspect", "damaged.h5"}), predict({"damaged.h5", "x=test_x.npy"})}) {
    EXPECT_THAT(refused(result), AllOf(HasSubstr("is damaged"), HasSubstr("logits.weight")));
  }
}

TEST(Generate, ContinuesALearnedTextAndIsRepeatable) {
  const TemporaryDirectory directory;
  std::string text;
  // What follows "a" depends on the byte before it.
  for (int i = 0; i < 40; ++i) text += "xabyac";
  directory.write("text.txt", text);
  directory.write("deck.yaml", R"(
inputs:
  tokens: {shape: [batch, 5], dtype: i32}
  targets: {shape: [batch, 5], dtype: i32}
model:
  - {op: embedding, name: wte, in: tokens, rows: 128, features: 16}
  - {op: position_embedding, name: wpe}
  - {op: attention, name: attn, heads: 2, causal: true}
  - {op: add, in: [wpe, attn]}
  - {op: linear, features: 32}
  - {op: tanh}
  - {op: linear, name: logits, features: 128}
  - {op: cross_entropy, name: loss, in: [logits, targets]}
data:
  batch: 12
  train:
    tokens: {file: text.txt, window: 5}
    targets: {file: text.txt, window: 5, offset: 1}
train: {steps: 150, optimizer: {kind: adam, lr: 0.02}}
parallel: {mesh: {mp: 2}, shard: {logits.weight: [mp]}}
output: {dir: run}
)");
  const auto weft = [&](const Words& words, int ranks = 1) {
    return run_weft(directory, ranks, words);
  };
  ok(weft({"run", "deck.yaml", "parallel.mesh.mp=rest"}));
  ok(weft({"export", "run", "--to", "model.h5"}));
  const auto generate = [&](Words options, int ranks = 1) {
    options.insert(options.begin(), {"generate", "model.h5", "--prompt", "ya", "--length", "13"});
    return ok(weft(options, ranks));
  };
  const std::string learned = "yacxabyacxabyac\n";
  EXPECT_EQ(generate({"--temperature", "0"}), learned);
  EXPECT_EQ(generate({"--temperature", "50", "--top-k", "1"}), learned);
  const std::string wild = generate({"--temperature", "50", "--seed", "1"});
  EXPECT_EQ(wild.size(), learned.size());
  EXPECT_EQ(generate({"--temperature", "50", "--seed", "1"}, 2), wild);
  EXPECT_NE(generate({"--temperature", "50", "--seed", "2"}), wild);
  EXPECT_THAT(refused(weft({"generate", "model.h5", "--prompt", "é"})), HasSubstr("byte 195"));

  // Prediction cuts a text into the deck's windows, and takes an array of windows as it is.
  directory.write("rows.npy", npy("|u1", {2, 5}, text.substr(0, 10)));
  directory.write("short.txt", text.substr(0, 12));
  ok(weft({"predict", "model.h5", "tokens=short.txt", "--to", "text.h5"}));
  ok(weft({"predict", "model.h5", "tokens=rows.npy", "--to", "rows.h5"}));
  const Values logits = read_hdf5(directory / "text.h5", "logits");
  EXPECT_EQ(logits.shape, (Shape{2, 5, 128}));
  EXPECT_EQ(logits, read_hdf5(directory / "rows.h5", "logits"));
  EXPECT_LT(cross_entropy(logits, [&](Index at) { return text[at + 1]; }), 0.2);
}

TEST(Sampling, FollowsTheTemperedSoftmaxOfTheLargestLogits) {
  const auto counts = [](double temperature, Index top_k) {
    std::vector<int> drawn(3, 0);
    for (int i = 0; i < 420; ++i) {
      ++drawn[inference::sample({std::log(2), 0, std::log(4)}, temperature, top_k,
                                (i + 0.5) / 420)];
    }
    return drawn;
  };
  EXPECT_EQ(counts(1, 0), (std::vector{120, 60, 240}));
  EXPECT_EQ(counts(0.5, 9), (std::vector{80, 20, 320}));
  EXPECT_EQ(counts(1, 2), (std::vector{140, 0, 280}));
  EXPECT_EQ(counts(0, 0), (std::vector{0, 0, 420}));
}

// The files in format1/ were written once and must never be made again. Their README says how.
class FormatVersion1 : public testing::Test {
 protected:
  FormatVersion1() { fs::copy(WEFT_SOURCE_DIR "/tests/inference/format1", directory.path()); }

  std::string weft(const Words& words) { return ok(run_weft(directory, 1, words)); }

  TemporaryDirectory directory;
};

TEST_F(FormatVersion1, ACheckpointResumesOnItsRunsLossCurve) {
  directory.write("run/checkpoints/" + step_file(2), directory.read("checkpoint.h5"));
  EXPECT_THAT(weft({"inspect", "checkpoint.h5"}), HasSubstr("checksums: ok"));
  weft({"run", "deck.yaml"});
  const auto losses = [](const fs::path& run) {
    Numbers values;
    for (const MetricsLine& line : read_metrics(run)) {
      if (line.step > 2) values.push_back(line["loss"]);
    }
    return values;
  };
  EXPECT_EQ(read_metrics(directory / "run").size(), 4);
  EXPECT_THAT(losses(directory / "run"), Pointwise(DoubleNear(1e-5), losses(directory.path())));
}

TEST_F(FormatVersion1, AModelPredictsWhatItDid) {
  weft({"predict", "model.h5", "x=x.npy", "--to", "out.h5"});
  EXPECT_THAT(read_hdf5(directory / "out.h5", "logits").values,
              Pointwise(DoubleNear(1e-5), read_hdf5(directory / "logits.h5", "logits").values));
}

}  // namespace
}  // namespace weft::test
