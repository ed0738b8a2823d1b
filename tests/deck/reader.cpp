// YAML, variables, blocks, overrides and files.
#include <filesystem>
#include <fstream>
#include <random>

#include "deck/decks.hpp"

namespace weft::test {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsSupersetOf;

constexpr const char* kTiny = "model:\n  - {op: param, name: p, shape: [2]}\n";

std::string replaced(const std::string& text, char from, const std::string& to) {
  std::string out;
  for (const char c : text) out += c == from ? to : std::string(1, c);
  return out;
}

std::string numbered(int count, std::string (*line)(const std::string&, const std::string&)) {
  std::string out;
  for (int i = 1; i <= count; ++i) out += line(std::to_string(i), std::to_string(i - 1));
  return out;
}

void expect_refused(const std::vector<Refused>& cases) {
  for (const auto& [text, message] : cases) {
    EXPECT_THAT(refusal(text), HasSubstr(message)) << text.substr(0, 200);
  }
}

TEST(Yaml, ReadsTheSameInAnyEncodingAndLineEnding) {
  const std::string clean = parse(kClassifier).yaml;
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char c : replaced(kClassifier, '\n', "\r\n")) {
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& text :
       {replaced(kClassifier, '\n', "\r\n"), replaced(kClassifier, '\n', "\r"), little, big,
        std::string("\xEF\xBB\xBF") + kClassifier, std::string("---\n") + kClassifier + "...",
        std::string("# Caf\xE9\n") + kClassifier,
        std::string("\t# A comment\n\t\n") + kClassifier}) {
    EXPECT_EQ(parse(text).yaml, clean);
  }
}

TEST(Yaml, DecodesUtf16BeyondAscii) {
  std::string bytes = "\xFF\xFE";
  for (const char16_t unit :
       std::u16string(u"model: [{op: param, shape: []}]\noutput: {dir: é€😀}")) {
    bytes += {static_cast<char>(unit & 0xFFU), static_cast<char>(unit >> 8U)};
  }
  EXPECT_EQ(parse(bytes).output.dir, "é€😀");
}

TEST(Yaml, KeepsNoBreakSpacesInValuesAndComments) {
  const std::string tiny = kTiny;
  EXPECT_EQ(parse(tiny + "output: {dir: a\u00A0b}  # note:\u00A0c").output.dir, "a\u00A0b");
  EXPECT_EQ(parse(tiny + "output: {dir: 'a:\u00A0b'}").output.dir, "a:\u00A0b");
}

TEST(Yaml, MergesMapsBelowTheirOwnKeys) {
  const Graph graph = graph_of(parse(R"(
inputs: {x: {shape: [batch, 5]}}
model:
  - &first {op: linear, name: a, features: 3, bias: no}
  - {name: b, <<: *first, features: 7}
  - {<<: [{name: c, bias: True}, *first]}
)"));
  EXPECT_THAT(shape_of(graph, "b.weight"), ElementsAre(7, 3));
  EXPECT_EQ(graph.find("b.bias"), kNone);
  EXPECT_THAT(shape_of(graph, "c.bias"), ElementsAre(3));
}

TEST(Yaml, RefusesWhatWouldBeLostInSilence) {
  const std::string tiny = kTiny;
  expect_refused({
      {tiny + "model: []\n", "d.yaml:3:1: key 'model' is given twice; the first is on line 1"},
      {tiny + "---\ntrain: {}\n", "d.yaml:3:1: a second YAML document"},
      {"  vars: {a: 1}\n" + tiny, "d.yaml:2:1: this is outside the YAML document"},
      {tiny + "vars:\n  a: \"b\ntrain: {}\n", "d.yaml:4:6: this quote is not closed"},
      {tiny + "vars:\n  a: 'it''s\n  b: c'\n", "d.yaml:4:6: this quote is not closed"},
      {"model:\n\t- {op: relu}\n", "d.yaml:2:1: this line is indented with a tab"},
      {tiny + "train:\n  steps:\u00A03\n", "d.yaml:4:9: this is a no-break space"},
      {tiny + "train:\n\u00A0 steps: 3\n", "d.yaml:4:1: this is a no-break space"},
      {"model:\n  -\u00A0{op: relu}\n", "d.yaml:2:4: this is a no-break space"},
      {tiny + std::string(1, '\0') + "train: {}", "d.yaml:3:1: control character 0x00"},
      {tiny + "output: {dir: caf\xE9}", R"(d.yaml:3:15: 'caf\xe9' is not UTF-8)"},
      {"\xFF\xFEm", "this UTF-16 text is cut short"},
      {"vars: &a {b: *a}\n", "this alias is inside its own anchor"},
      {"vars: {a: !!int 3}\n", "takes no YAML tags"},
      {"vars: {<<: 3}\n", "'<<' takes a map"},
      {tiny + "parallel:\n  shard:\n    *.weight: [mp]\n", "starts with '*' needs quotes"},
      {"model: [{op: param, shape: [2], init}]", "'init' in layer 'param_0' (param) has no value"},
      {"model: [{op: param, shape: [2], name:a}]", "write 'key: value'"},
      {"model: [{op: param, shape: [2]}\n", "d.yaml:1:8: this '[' is not closed"},
      {"# Nothing\n", "the deck is empty"},
      {"vars: {a: 1}\n", "no 'model' section"},
      {tiny + "trian:\n", "d.yaml:3:1: unknown key 'trian' in the deck; did you mean 'train'?"},
  });
}

TEST(Limits, StopDecksThatWouldExplode) {
  using Text = const std::string&;
  const std::string tiny = kTiny;
  expect_refused({
      {std::string(2 << 20, '#'), "at most 1 MiB"},
      {std::string(100'000, '['), "nested more than 32 deep"},
      {std::string(40, '[') + std::string(40, ']'), "nested more than 32 deep"},
      {"a0: &a0 [x, x]\n" + numbered(25,
                                     [](Text i, Text last) {
                                       return "a" + i + ": &a" + i + " [*a" + last + ", *a" + last +
                                              "]\n";
                                     }),
       "more than 200000 values"},
      {tiny + "vars:\n  v0: abc\n" +
           numbered(25, [](Text i,
                           Text last) { return "  v" + i + ": $v" + last + "$v" + last + "\n"; }),
       "longer than 4096 characters"},
      {tiny + "vars:\n" +
           numbered(40, [](Text i, Text last) { return "  v" + last + ": $v" + i + "\n"; }),
       "variables are nested more than 32 deep"},
      {tiny + "vars:\n" + numbered(10'001, [](Text i, Text) { return "  v" + i + ": 1\n"; }),
       "more than 10000 keys"},
      {tiny + "data: {batch: " + std::string(40, '(') + "1" + std::string(40, ')') + "}",
       "nests more than 32 deep"},
      {"blocks: {a: [{op: relu}], b: [{block: a, repeat: 9999}]}\n" + tiny +
           "  - {block: b, repeat: 9999}\n",
       "more than 20000 layers"},
      {tiny + "vars:\n  a: &a " + std::string(4000, 'x') + "\n" +
           numbered(300, [](Text i, Text) { return "  v" + i + ": *a\n"; }),
       "written out, a deck may be at most 1 MiB"},
      {"inputs: {x: {shape: [batch, 4, 8]}}\nblocks: {a: [{op: attention, heads: 2, rope: 9}]}\n"
       "model: [{block: a, repeat: 9999}]",
       "more than 100000 operations"},
      {tiny + "parallel: {mesh: {a: 1024, b: 1025}}", "more than 1048576 ranks"},
      {tiny + "parallel: {servers: {ranks: 2e9}}", "must be at most 1048576"},
      {tiny + "parallel: {micro_batches: 1e9}", "must be at most 16384"},
      {"model: [{op: param, shape: [1e9, 1e9, 1e9]}]", "more than 2^48 elements"},
      {"inputs: {x: {shape: [batch, 1, 1, 1, 1, 1, 1, 1, 1]}}\n" + tiny, "more than 8 dims"},
  });
}

TEST(Errors, GiveThePositionAndASuggestion) {
  EXPECT_EQ(refusal("inputs: {x: {shape: [batch, 2]}}\nmodel:\n"
                    "  - {op: linear, name: up, featurs: 3}\n"),
            "d.yaml:3:28: unknown key 'featurs' in layer 'up' (linear); did you mean 'features'?");
  EXPECT_EQ(refusal(kClassifier, {"train.stpes=3"}),
            "override 'train.stpes=3': unknown key 'stpes' in train; did you mean 'steps'?");
  EXPECT_EQ(refusal(kClassifier, {"model.relu_0.op=add", "model.add_0.in=[x, up]"}),
            "d.yaml:7:5: layer 'add_0' (add): shapes [4, 5] and [4, 8] do not broadcast");
}

TEST(Numbers, AreDecimalAndExact) {
  const std::vector<std::pair<std::string, std::uint64_t>> cases{
      {"010", 10},
      {"1e6", 1'000'000},
      {"1_000", 1000},
      {"2.0", 2},
      {"'12'", 12},
      {"8 / 2 / 2", 2},
      {"10 - 3 - 2", 5},
      {"2 + 3 * -(1 - $width)", 23},
      {"7 / 2 * 2", 7},
      {"9007199254740993", 9007199254740993},
      {"3 * 3002399751580331", 9007199254740993}};
  for (const auto& [text, value] : cases) {
    EXPECT_EQ(parse(kClassifier, {"train.seed=" + text}).train.seed, value) << text;
  }
  expect_overrides_refused({
      {"train.seed=7 / 2", "must be an integer, but is 3.5"},
      {"train.seed=1e30", "too large to be exact"},
      {"train.seed=0x10", "must be an integer, but is '0x10'"},
      {"train.seed=1 000", "must be an integer"},
      {"train.seed=(1", "must be an integer"},
      {"train.seed=1 / 0", "divides by zero"},
      {"train.seed=-1", "must be at least 0, but is -1"},
      {"train.seed=width", "did you mean '$width'?"},
      {"train.seed=$widht", "unknown variable '$widht'; did you mean '$width'?"},
      {"train.optimizer.lr=0,5", "must be a number"},
      {"train.optimizer.lr=.inf", "must be finite"},
      {"data.shuffle=maybe", "must be true or false"},
  });
}

TEST(Variables, KeepTheirOwnBracketsAndMayUseEachOther) {
  const Deck deck = parse(R"(
vars: {twice: 2 * $sum, sum: 1 + 2, kind: param, day: 2024-01}
model: [{op: $kind, name: p$twice, shape: [$twice, 12 / $sum]}]
output: {dir: "${kind}_$day/$$kind"}
)");
  EXPECT_THAT(shape_of(graph_of(deck), "p6"), ElementsAre(6, 4));
  EXPECT_EQ(deck.output.dir, "param_2024-01/$kind");
  EXPECT_EQ(parse(deck.yaml).output.dir, deck.output.dir);
  EXPECT_THAT(refusal(std::string(kTiny) + "vars: {a: $b, b: $a}"), HasSubstr("defined by itself"));
}

constexpr const char* kNested = R"(vars: {d: 3}
inputs: {x: {shape: [batch, 5]}}
blocks:
  unit:
    - {op: linear, name: fc, features: $d}
    - {op: relu}
    - {op: relu}
  pair:
    - {block: unit, name: wide, with: {d: 2 * $d}}
    - {block: unit}
    - {op: concat, name: fc, in: [input, wide.fc, unit_0, x], dim: 1}
model:
  - {block: pair, name: h, repeat: 2, with: {d: $d + 1}}
  - {block: unit, name: none, repeat: 0}
  - {op: sum, name: last, in: none, dims: 0}
)";

TEST(Blocks, NestRepeatAndScopeTheirNamesAndVariables) {
  const Graph graph = graph_of(parse(kNested));
  EXPECT_THAT(graph.all_names(), IsSupersetOf({"h", "h.0", "h.1", "h.0.wide", "h.0.wide.relu_1",
                                               "h.1.unit_0.fc.bias"}));
  EXPECT_THAT(shape_of(graph, "h.0.wide.fc.weight"), ElementsAre(8, 5));
  EXPECT_THAT(shape_of(graph, "h.0.unit_0.fc.weight"), ElementsAre(4, 8));
  EXPECT_THAT(shape_of(graph, "h.0"), ElementsAre(1, 5 + 8 + 4 + 5));
  EXPECT_THAT(shape_of(graph, "last"), ElementsAre(22 + 8 + 4 + 5));
  EXPECT_EQ(graph.find("h"), graph.find("h.1.fc"));
}

TEST(Blocks, TakeFurtherArguments) {
  const Graph graph = graph_of(parse(R"(
inputs: {a: {shape: [batch, 2]}, b: {shape: [batch, 3]}}
blocks: {join: [{op: concat, in: [input, input.1], dim: 1}]}
model: [{block: join, name: j, in: [a, b], repeat: 2}]
)"));
  EXPECT_THAT(shape_of(graph, "j"), ElementsAre(1, 8));
}

TEST(Blocks, RefuseSlips) {
  for (const auto& [assignment, message] : std::vector<Refused>{
           {"model.h.block=piar", "unknown block 'piar'; did you mean 'pair'?"},
           {"model.h.with={dd: 1}", "'h' (block pair) uses no variable 'dd'; did you mean 'd'?"},
           {"blocks.unit.3={block: pair}", "block 'pair' uses itself"},
           {"blocks.unit.1.name=fc", "the name 'h.0.wide.fc' is already taken, at d.yaml:5:7"},
           {"blocks.unit.1.name=input", "taken by its argument"},
           {"blocks.unit.1.in=inptu", "did you mean 'input'?"},
           {"blocks.spare=[{op: relu, alpha: 1}]", "unknown key 'alpha'"},
           {"blocks.unit=[]", "must be a list of layers"},
           {"model.last.in=fc", "reads 'fc', but no earlier value has that name"},
           {"model.last.name=a b", "cannot be a name"}}) {
    EXPECT_THAT(refusal(kNested, {assignment}), HasSubstr(message)) << assignment;
  }
}

TEST(Overrides, ReachListItemsByNameAndIndex) {
  for (const char* item : {"head", "2", "-3"}) {
    const Deck deck = parse(kClassifier, {std::string("model.") + item + ".features=9"});
    EXPECT_THAT(shape_of(graph_of(deck), "head"), ElementsAre(4, 9));
  }
  const Graph graph = graph_of(parse(kClassifier, {"inputs.x.shape.1=6", "model.relu_0=null",
                                                   "model.4={op: exp}", "vars.width=2"}));
  EXPECT_THAT(shape_of(graph, "up.weight"), ElementsAre(2, 6));
  EXPECT_EQ(graph.find("relu_0"), kNone);
  EXPECT_NE(graph.find("exp_0"), kNone);
}

TEST(Overrides, CreateAndRemoveKeysAndKeepTheDotsOfPatterns) {
  const Deck deck = parse(
      kClassifier, {"parallel=auto", "parallel.shard.*.weight=[mp]", "train.params.up.*.frozen=yes",
                    "train.optimizer=adam", "train.optimizer.lr=0.5", "data.test=null",
                    "train.clip_norm=null", "output.dir=a=b"});
  EXPECT_EQ(deck.parallel.shard.at(0).pattern, "*.weight");
  EXPECT_EQ(deck.train.optimizer.params.at(0).pattern, "up.*");
  EXPECT_EQ(deck.train.optimizer.kind, nn::OptimizerSettings::Kind::adam);
  EXPECT_EQ(deck.train.optimizer.lr, 0.5);
  EXPECT_TRUE(deck.data.test.empty());
  EXPECT_EQ(deck.output.dir, "a=b");
  EXPECT_EQ(parse(deck.yaml).yaml, deck.yaml);
}

TEST(Overrides, ChangeAnAliasButNotItsAnchor) {
  const Deck deck = parse(std::string("inputs: {a: &s {shape: [batch, 2]}, b: *s}\n") + kTiny,
                          {"inputs.b.shape.1=7"});
  EXPECT_THAT(deck.inputs.at(0).sample_shape, ElementsAre(2));
  EXPECT_THAT(deck.inputs.at(1).sample_shape, ElementsAre(7));
}

TEST(Overrides, RefuseSlips) {
  expect_overrides_refused({
      {"vars.widht=3", "the deck uses no variable 'widht'; did you mean 'width'?"},
      {"model.haed.features=3", "model has no item named 'haed'; did you mean 'head'?"},
      {"model.9.features=3", "model has 5 items"},
      {"train.steps.x=3", "train.steps is '10', which has no keys"},
      {"data.tset=null", "did you mean 'test'?"},
      {"train.steps=", "the value is missing"},
      {"train..steps=1", "expected key.path=value"},
  });
}

class Files : public testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder_); }

  std::string write(const std::string& name, const std::string& text) const {
    fs::create_directories((folder_ / name).parent_path());
    std::ofstream(folder_ / name) << text;
    return folder_ / name;
  }

  const fs::path folder_ =
      fs::temp_directory_path() / ("weft $décks #" + std::to_string(std::random_device{}()));
};

TEST_F(Files, ALaterSectionReplacesAnEarlierOne) {
  const Deck deck = read_deck(
      {write("first.yaml", kClassifier), write("b.yaml", "train: {steps: 3}")}, {}, table());
  EXPECT_EQ(deck.train.steps, 3);
  EXPECT_TRUE(deck.train.metrics.empty());
  EXPECT_EQ(deck.data.batch, 4);
  EXPECT_EQ(deck.output.dir, "runs/first");
}

TEST_F(Files, PathsStartFromWhereTheyWereWrittenAndSurviveTheResolvedDeck) {
  const Strings files{write("a.yaml", kClassifier),
                      write("sub/b.yaml", "train: {steps: 1, init: ../w/start.h5}")};
  const Deck first = read_deck(files, {"data.test.y.file=./labels.npy"}, table());
  for (const Deck& deck : {first, parse(first.yaml)}) {
    EXPECT_EQ(deck.data.test.at(0).file, folder_ / "x.npy");
    EXPECT_EQ(deck.data.test.at(1).file, fs::current_path() / "labels.npy");
    EXPECT_EQ(deck.train.init.file, folder_ / "w/start.h5");
    EXPECT_EQ(deck.output.dir, "runs/a");
    EXPECT_EQ(deck.yaml, first.yaml);
  }
}

TEST_F(Files, APathInAVariableStartsFromWhereTheVariableWasSet) {
  const Strings files{write("a.yaml", kClassifier), write("sub/b.yaml", "vars: {width: 2, at: w}"),
                      write("c.yaml", "train: {steps: 1, init: $at/start.h5}")};
  EXPECT_EQ(read_deck(files, {}, table()).train.init.file, folder_ / "sub/w/start.h5");
  EXPECT_EQ(read_deck(files, {"vars.at=v"}, table()).train.init.file,
            fs::current_path() / "v/start.h5");
}

TEST(WrittenValues, DifferInAllButPaths) {
  const auto values = [](Strings overrides) {
    overrides.insert(overrides.begin(),
                     {"vars.at=here", "data.test.x.file=$at/x.npy", "train.init=$at/w.h5",
                      "vars.half=4", "vars.width=2*$half", "train.optimizer={kind: adam}"});
    return written_values(parse(kClassifier, overrides));
  };
  for (const char* path : {"vars.at=there", "data.test.y.file=z.npy", "output.dir=elsewhere"})
    EXPECT_EQ(values({path}), values({})) << path;
  for (const char* other : {"vars.half=5", "train.optimizer.betas=[0.8, 0.9]", "train.metrics=[]",
                            "data.test.x.scale=2", "output.profile={}", "model.up.bias=false"})
    EXPECT_NE(values({other}), values({})) << other;
  EXPECT_THAT(values({}), testing::Contains("model.2.features: 3"));
}

TEST_F(Files, ThatCannotBeReadAreNamed) {
  write("a.yaml", kClassifier);
  EXPECT_THAT([&] { read_deck({folder_ / "b.yaml"}, {}, table()); },
              testing::ThrowsMessage<InputError>(HasSubstr("b.yaml: cannot read the deck")));
  EXPECT_THAT([&] { read_deck({folder_}, {}, table()); },
              testing::ThrowsMessage<InputError>(HasSubstr("is a directory")));
}

}  // namespace
}  // namespace weft::test
