#include <fmt/core.h>

#include <cmath>
#include <filesystem>

#include "cli/expect.hpp"

namespace weft::test {
namespace {

constexpr const char* kTableDeck = R"(inputs:
  x: {shape: [batch, 2]}
  label: {shape: [batch], dtype: i64}
model:
  - {op: linear, name: logits, in: x, features: 2}
  - {op: cross_entropy, name: loss, in: [logits, label]}
data:
  batch: 4
  train:
    x: {file: &table clean.csv, columns: [width, height]}
    label: {file: *table, columns: kind, classes: [flat, tall]}
train: {steps: 5, precision: f64, optimizer: {kind: sgd, lr: 0.1}}
output: {dir: run}
)";

std::string rows(int first, int end, fmt::string_view form) {
  std::string text;
  for (int i = first; i < end; ++i) {
    const char* kind = i % 2 == 0 ? "flat" : "tall";
    const int height = 7 * i % 5;
    text += fmt::vformat(form, fmt::make_format_args(i, height, kind));
  }
  return text;
}

TEST(Input, SpreadsheetsInSeveralFilesTrainAsOneCleanTableDoes) {
  const Workspace space;
  space.write("deck.yaml", kTableDeck);
  space.write("clean.csv", "width,height,kind\n" + rows(0, 11, "{0}.5,{1}.25,{2}\n"));
  ASSERT_TRUE(ends(space.train(1), 0));
  const std::vector<double> clean = space.history();
  space.remove_run();

  const std::string head = "\xEF\xBB\xBFMesures;;\r\n;;\r\nkind;height;width\r\n";
  space.write("mes données/jour 9.csv", head + rows(0, 3, "\"{2}\";{1},25;{0},5\r\n"));
  space.write("mes données/jour 10.csv", head + rows(3, 11, "{2};{1},25;{0},5\r\n;;\r\n"));
  Command command = space.command(3, {"data.train.x.file=mes données/jour *.csv",
                                      "data.train.label.file=mes données/jour *.csv"});
  command.environment.emplace_back("LC_ALL=fr_FR.UTF-8");
  ASSERT_TRUE(ends(run(command), 0, {"from 11 samples"}));
  EXPECT_LT(distance(space.history(), clean), kRounding);

  EXPECT_TRUE(ends(space.weft({"predict", "run", "x=mes données/*.csv", "--to", "out.h5"}, 2), 0,
                   {"read 11 samples"}));
  space.write("other.csv", "w,h\n1,2\n");
  EXPECT_TRUE(ends(space.weft({"predict", "run", "x=other.csv", "--to", "out.h5"}), 2,
                   {"no column 'width'"}));
  EXPECT_TRUE(ends(space.weft({"predict", "run", "x=other.csv:w,h", "--to", "out.h5"}), 0,
                   {"read 1 sample"}));
}

TEST(Input, TheSplitsOfATableHaveTheSameColumns) {
  const Workspace space;
  space.write("deck.yaml", kTableDeck);
  const std::string body = rows(0, 4, "{0},{1},{2}\n");
  space.write("clean.csv", "width,height,kind\n" + body);
  const auto with = [&](const char* command, const std::string& header, const std::string& keys) {
    space.write("test.csv", header + ",kind\n" + body);
    return space.weft({command, "deck.yaml", "data.train.x={file: clean.csv, except: kind}",
                       "data.test.label={file: test.csv, columns: kind, classes: [flat, tall]}",
                       "data.test.x={file: test.csv, " + keys + "}"});
  };
  // Sorted by name, these would change places.
  for (const char* command : {"check", "run"}) {
    EXPECT_TRUE(ends(with(command, "breadth,height", "except: kind"), 2,
                     {"gets the column 'breadth'", "where the train set has 'height'"}));
  }
  EXPECT_TRUE(ends(with("check", "Height,width", "except: kind"), 0));
  EXPECT_TRUE(ends(with("check", "breadth,height", "columns: [height, breadth]"), 0));
}

TEST(Input, KeysOfTablesAreChecked) {
  const Workspace space;
  space.write("deck.yaml", kTableDeck);
  for (const auto& [setting, message] :
       {std::pair{"data.train.x.columns=[a, a]", "has 'a' twice"},
        {"data.train.x.columns=[]", "is empty"},
        {"data.train.x.delimiter=tab", "must be one character"},
        {"data.train.x.dataset=/x", "does not go with 'dataset'"},
        {"data.train.x={random: normal, header: no}", "does not go with 'random'"},
        {"data.train.label.decimal=comma", "does not go with 'classes'"}}) {
    EXPECT_TRUE(ends(space.weft({"check", "deck.yaml", setting}), 2, {message}));
  }
}

TEST(Input, ANanNamesItsSampleInTrainingAndEvaluation) {
  const Workspace space;
  space.set_feature("train", 15, std::nanf(""));
  EXPECT_TRUE(ends(space.train(3, {"data.shuffle=false", "output.checkpoint_every=1"}), 2,
                   {"sample 15", "train_x.npy has the value nan", "on rank 2"}));
  EXPECT_EQ(space.files(), Words{step_file(1)});
  space.set_feature("train", 15, 0);
  space.set_feature("test", 20, INFINITY);
  EXPECT_TRUE(ends(space.weft({"eval", "run"}, 2), 2, {"test_x.npy has the value inf"}));
}

// As on nodes with disks of their own, rank 1 finds the files of `other` under the same names.
CommandResult train_apart(const Workspace& space, const Workspace& other) {
  Command command = space.command(3, {});
  command.program = "/bin/sh";
  command.arguments = {"-c",
                       R"([ "$PMIX_RANK$PMI_RANK" != 1 ] || cd "$1"; exec "$0" run deck.yaml)",
                       WEFT_PROGRAM, other.path()};
  return run(command);
}

TEST(Input, AFileThatOneRankLacksEndsTheJob) {
  for (const char* name : {"deck.yaml", "test_label.npy"}) {
    const Workspace space;
    const Workspace other;
    std::filesystem::remove(other / name);
    EXPECT_TRUE(ends(train_apart(space, other), 2, {name, "No such file", "on rank 1"}));
  }
}

TEST(Input, RanksThatSeeOtherDataOrAnotherDeckDoNotStart) {
  const Workspace space;
  const Workspace other;
  other.write_split("train", 13);
  EXPECT_TRUE(ends(train_apart(space, other), 2,
                   {"ranks 0 and 1 have different data", "13 samples in the train set"}));
  other.write_split("train", 21);
  std::string deck = other.read("deck.yaml");
  other.write("deck.yaml", std::string(deck).insert(deck.find("test_x.npy") + 10, ", scale: 2"));
  EXPECT_TRUE(ends(train_apart(space, other), 2, {"have different decks", "x.scale: 2"}));
  other.write("deck.yaml", deck.replace(deck.find("lr: 0.05"), 8, "lr: 0.06"));
  EXPECT_TRUE(
      ends(train_apart(space, other), 2, {"ranks 0 and 1 have different decks", "lr: 0.06"}));
}

TEST(Input, ARunDirectoryThatOneRankDoesNotSeeIsFoundBeforeTheFirstStep) {
  const Workspace space;
  const Workspace other;
  EXPECT_TRUE(ends(train_apart(space, other), 2, {"is not shared by all ranks", "on rank 1"}));
  EXPECT_FALSE(std::filesystem::exists(space / "run/metrics.jsonl"));
  EXPECT_FALSE(std::filesystem::exists(space / "run/probe.partial"));
}

TEST(Input, RanksThatWouldEvaluateOrPredictDifferentlyDoNotStart) {
  const Workspace space;
  ASSERT_TRUE(ends(space.train(1), 0));
  const auto with_more_on_rank_1 = [&](const std::string& words, const char* more) {
    Command command = space.command(2, {});
    command.program = "/bin/sh";
    command.arguments = {"-c",
                         R"([ "$PMIX_RANK$PMI_RANK" = 1 ] || set --; exec "$0" )" + words + " $1",
                         WEFT_PROGRAM, more};
    return run(command);
  };
  const std::string predict = "predict run x=test_x.npy --to out.h5";
  EXPECT_TRUE(ends(with_more_on_rank_1("eval run", "data.batch=3"), 2, {"have different decks"}));
  EXPECT_TRUE(ends(with_more_on_rank_1(predict, "data.batch=3"), 2, {"have different decks"}));
  EXPECT_TRUE(ends(with_more_on_rank_1(predict, "--batch 3"), 2, {"have different batch sizes"}));
}

}  // namespace
}  // namespace weft::test
