// Ragged files, from training to predictions, through the command line.

#include <fmt/core.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "cli/expect.hpp"
#include "cli/workspace.hpp"
#include "io/files.hpp"

namespace weft::test {
namespace {

using Numbers = std::vector<double>;
using testing::DoubleNear;
using testing::Pointwise;

constexpr int kSamples = 23;
constexpr int kLongest = 8;

int length_of(int sample) { return sample * 5 % (kLongest + 1); }

// Words 0 to 3, each tagged with its own number modulo 3; and for CTC, at most two letters.
class Sequences : public testing::Test {
 protected:
  void SetUp() override {
    Numbers words, tags, offsets{0}, letters, letter_offsets{0};
    for (int sample = 0; sample < kSamples; ++sample) {
      for (int t = 0; t < length_of(sample); ++t) {
        words.push_back((sample + t * t) % 4);
        tags.push_back((sample + t * t) % 4 % 3);
      }
      for (int i = 0; i < length_of(sample) / 3; ++i) letters.push_back(1 + (sample + i) % 2);
      offsets.push_back(length(words));
      letter_offsets.push_back(length(letters));
    }
    add("data.h5", "/words/values", words);
    add("data.h5", "/words/offsets", offsets);
    add("data.h5", "/tags", tags);
    add("data.h5", "/letters/values", letters);
    add("data.h5", "/letters/offsets", letter_offsets);
    space.write("deck.yaml", R"(
inputs:
  words: {shape: [batch, 8], dtype: i32, ragged: true}
  tags: {shape: [batch, 8], dtype: i32, ragged: true}
  letters: {shape: [batch, 2], dtype: i32, ragged: letters}
model:
  - {op: embedding, name: embed, in: words, rows: 4, features: 4, sparse: true}
  - {op: attention, heads: 2}
  - {op: add, in: [embed, attention_0]}
  - {op: lstm, features: 4, bidirectional: true}
  - {op: linear, name: scores, features: 3}
  - {op: crf, name: chain, in: [scores, tags]}
  - {op: crf_decode, name: path, in: scores, of: chain}
  - {op: accuracy, name: accuracy, in: [path, tags]}
  - {op: cross_entropy, name: each, in: [scores, tags]}
  - {op: ctc, name: ctc, in: [scores, letters]}
  - {op: ctc_decode, name: heard, in: scores}
data:
  batch: 4
  buckets: [3, 5]
  train: &sources
    words: {file: data.h5}
    tags: {file: data.h5, dataset: /tags, offsets: /words/offsets}
    letters: {file: data.h5}
  test: *sources
train:
  steps: 14
  precision: f64
  loss: {chain: 1, each: 2, ctc: 0.01}
  metrics: [accuracy]
  optimizer: {kind: adam, lr: 0.1}
output: {dir: run}
)");
  }

  void add(const std::string& file, const std::string& dataset, const Numbers& values) const {
    add_hdf5(space / file, dataset, H5T_STD_I32LE, {length(values)}, values);
  }

  Numbers read(const std::string& dataset, const std::string& file = "out.h5") const {
    return read_hdf5(space / file, dataset).values;
  }

  CommandResult check(const std::string& assignment) const {
    return space.weft({"check", "deck.yaml", assignment});
  }

  Workspace space;
};

TEST_F(Sequences, BucketsGiveOneResultOnAnyRanksAndAcrossAResume) {
  ASSERT_TRUE(ends(space.train(1), 0));
  const Numbers expected = space.history();
  space.remove_run();
  ASSERT_TRUE(ends(space.train(3, {"train.steps=8", "data.test=null"}), 0));
  EXPECT_TRUE(ends(space.train(1, {"data.batch=5"}), 2, {"data.batch has changed from 4 to 5"}));
  ASSERT_TRUE(ends(space.train(2, {"parallel={mesh: {sp: 2}, shard: {words: [_, sp]}}"}), 0));
  EXPECT_LT(distance(space.history(), expected), kRounding);
}

// Nor does the batch size, as each term of the loss is weighted by its own count.
TEST_F(Sequences, PaddingChangesNoMetric) {
  std::vector<Numbers> results;
  for (const Words& overrides : {Words{"data.batch=1"}, {"data.batch=7", "data.buckets=null"}}) {
    Words all{"train.steps=1", "train.optimizer.lr=0"};
    all.insert(all.end(), overrides.begin(), overrides.end());
    ASSERT_TRUE(ends(space.train(1, all), 0));
    const MetricsLine line = space.metrics("test").at(0);
    results.push_back({line["loss"], line["chain"], line["each"], line["ctc"], line["accuracy"]});
    space.remove_run();
  }
  EXPECT_LT(distance(results[0], results[1]), kRounding);
}

TEST_F(Sequences, AnExportedModelDecodes) {
  ASSERT_TRUE(ends(space.train(1, {"train.steps=40"}), 0));
  ASSERT_EQ(space.metrics("test").back()["accuracy"], 1);
  ASSERT_TRUE(ends(space.weft({"export", "run", "--to", "model.h5"}), 0,
                   {"inputs: words\noutputs: path, heard"}));
  ASSERT_TRUE(ends(space.weft({"predict", "model.h5", "words=data.h5", "--to", "out.h5"}, 3), 0));
  Numbers lengths, path, heard, heard_lengths;
  const Numbers tags = read("/tags", "data.h5");
  auto next = tags.begin();
  for (int sample = 0; sample < kSamples; ++sample) {
    Numbers own(next, next + length_of(sample));
    next += length_of(sample);
    lengths.push_back(length(own));
    path.insert(path.end(), own.begin(), own.end());
    own.erase(std::unique(own.begin(), own.end()), own.end());
    std::erase(own, 0);
    heard_lengths.push_back(length(own));
    heard.insert(heard.end(), own.begin(), own.end());
    for (Numbers* rows : {&path, &heard}) rows->resize(std::size_t{kLongest} * (sample + 1));
  }
  EXPECT_EQ(read("/path"), path);
  EXPECT_EQ(read("/path:lengths"), lengths);
  EXPECT_EQ(read("/heard"), heard);
  EXPECT_EQ(read("/heard:lengths"), heard_lengths);

  const Words scores{"predict", "model.h5", "words=data.h5", "--outputs", "scores",
                     "--batch", "5",        "--to"};
  for (const int ranks : {1, 2}) {
    Words arguments = scores;
    arguments.push_back(fmt::format("scores{}.h5", ranks));
    ASSERT_TRUE(ends(space.weft(arguments, ranks), 0));
  }
  EXPECT_THAT(read("/scores", "scores2.h5"),
              Pointwise(DoubleNear(1e-12), read("/scores", "scores1.h5")));
  EXPECT_EQ(read("/scores", "scores1.h5")[0], 0) << "sample 0 is all padding";
}

TEST_F(Sequences, BadFilesAreNamed) {
  add("bad.h5", "/short", {0, 1, 2});
  add("bad.h5", "/lengths", {0, 2, 1});
  add("bad.h5", "/one", {0, 3});
  add("bad.h5", "/three", {0, 1, 2});
  const auto letters = [&](const std::string& rest) {
    return check("data.train.letters={file: " + rest + "}");
  };
  EXPECT_TRUE(
      ends(letters("bad.h5, dataset: /three"), 2, {"needs a group with 'values' and 'offsets'"}));
  EXPECT_TRUE(
      ends(letters("bad.h5, dataset: /three, offsets: /short"), 2, {"must run from 0 to 3"}));
  EXPECT_TRUE(ends(letters("bad.h5, dataset: /three, offsets: /lengths"), 2,
                   {"offset 2 is 1, less than the 2 before it"}));
  EXPECT_TRUE(ends(letters("bad.h5, dataset: /three, offsets: /one"), 2, {"differ in length"}));
  EXPECT_TRUE(ends(letters("train_x.npy"), 2, {"needs an HDF5 file"}));
  EXPECT_TRUE(ends(letters("data.h5, dataset: /words"), 2,
                   {"sample 1 of", "has length 5, but the input's shape allows 2"}));
  EXPECT_TRUE(ends(letters("data.h5, shift: -1"), 2, {"which is the blank of layer 'ctc'"}));
  EXPECT_TRUE(ends(check("data.train.tags={file: data.h5, dataset: /letters}"), 2,
                   {"in sample 1 their lengths are 5 and 1"}));
}

// Sample 2 has one word, and here three letters, which are cut to two.
TEST_F(Sequences, AnImpossibleAlignmentStopsTheRunOrCountsAsZero) {
  Numbers offsets(kSamples + 1, 3);
  offsets[0] = offsets[1] = offsets[2] = 0;
  add("long.h5", "/letters/values", {1, 2, 1});
  add("long.h5", "/letters/offsets", offsets);
  const std::string source = "data.train.letters={file: long.h5, truncate: true}";
  EXPECT_TRUE(ends(space.train(2, {source}), 1,
                   {"Layer 'ctc' is infinite for a sample with too few times"}));
  space.remove_run();
  EXPECT_TRUE(ends(space.train(2, {source, "model.ctc.zero_infinity=true"}), 0));
}

}  // namespace
}  // namespace weft::test
