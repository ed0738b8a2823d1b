// The graphs that layers and optimisers build.
#include <cmath>
#include <fstream>
#include <numeric>
#include <set>
#include <sstream>

#include "deck/decks.hpp"
#include "weft/nn/layer.hpp"

namespace weft::test {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

// `layer` is the inside of a map, and is named `a`.
std::string one_layer(const std::string& layer) {
  return R"(
inputs:
  seq: {shape: [batch, 5, 12]}
  image: {shape: [batch, 4, 9, 7], dtype: bf16}
  ids: {shape: [batch, 5], dtype: i32}
data: {batch: 2}
model:
  - {op: param, name: v, shape: [12]}
  - {op: param, name: stack, shape: [3, 1, 12, 6]}
  - {name: a, )" +
         layer + "}\n";
}

TEST(Layers, HaveTheShapesOfTheirNamesakes) {
  const std::vector<std::pair<std::string, std::map<std::string, Shape>>> cases{
      {"op: linear, in: seq, features: 3",
       {{"a", {2, 5, 3}}, {"a.weight", {3, 12}}, {"a.bias", {3}}}},
      {"op: linear, in: ids, features: 3", {{"a", {2, 3}}}},
      {"op: embedding, in: ids, rows: 7, features: 3", {{"a", {2, 5, 3}}, {"a.weight", {7, 3}}}},
      {"op: position_embedding, in: seq, rows: 8", {{"a", {2, 5, 12}}, {"a.weight", {8, 12}}}},
      {"op: attention, in: seq, heads: 6, kv_heads: 2, rope: 1e4",
       {{"a.q", {2, 5, 12}}, {"a.k", {2, 5, 4}}, {"a.v.weight", {4, 12}}, {"a.out.bias", {12}}}},
      {"op: conv, in: image, channels: 6, kernel: [3, 2], stride: 2, padding: [1, 0], groups: 2",
       {{"a", {2, 6, 5, 3}}, {"a.weight", {6, 2, 3, 2}}}},
      {"op: conv, in: seq, channels: 5, groups: 5, kernel: 3, dilation: 2",
       {{"a", {2, 5, 8}}, {"a.weight", {5, 1, 3}}}},
      {"op: conv_transpose, in: image, channels: 6, groups: 2, kernel: 3, stride: 2, padding: 1, "
       "output_padding: [1, 0]",
       {{"a", {2, 6, 18, 13}}, {"a.weight", {4, 3, 3, 3}}, {"a.bias", {6}}}},
      {"op: max_pool, in: image, kernel: 2", {{"a", {2, 4, 4, 3}}}},
      {"op: avg_pool, in: image, kernel: 3, stride: 1, padding: 1", {{"a", {2, 4, 9, 7}}}},
      {"op: upsample, in: image, scale: [2, 3]", {{"a", {2, 4, 18, 21}}}},
      {"op: batch_norm, in: image", {{"a.weight", {4}}, {"a.running_var", {4}}}},
      {"op: matmul, in: [seq, v]", {{"a", {2, 5}}}},
      {"op: matmul, in: [v, v]", {{"a", {}}}},
      {"op: matmul, in: [v, stack]", {{"a", {3, 1, 6}}}},
      {"op: matmul, in: [seq, stack]", {{"a", {3, 2, 5, 6}}}},
      {"op: matmul, in: [stack, v], transpose_a: true", {{"a", {3, 1, 6}}}},
      {"op: matmul, in: [seq, seq], transpose_a: true", {{"a", {2, 12, 12}}}},
      {"op: reshape, in: seq, shape: [batch * 3, -1]", {{"a", {6, 20}}}},
      {"op: flatten, in: image", {{"a", {2, 252}}}},
      {"op: transpose, in: image, order: [0, -1, 1, 2]", {{"a", {2, 7, 4, 9}}}},
      {"op: slice, in: seq, dim: -1, start: -5, stop: 99", {{"a", {2, 5, 5}}}},
      {"op: expand, in: stack, shape: [batch, -1, 4, 12, 6]", {{"a", {2, 3, 4, 12, 6}}}},
      {"op: max, in: image, dims: [-1, 1], keep: true", {{"a", {2, 1, 9, 1}}}},
      {"op: mean, in: image", {{"a", {}}}},
      {"op: cross_entropy, in: [seq, ids]", {{"a", {}}, {"a:count", {}}}},
      {"op: mse, in: [seq, 0]", {{"a", {}}, {"a:count", {}}}},
  };
  for (const auto& [layer, shapes] : cases) {
    const Graph graph = graph_of(parse(one_layer(layer)), true);
    for (const auto& [name, shape] : shapes) EXPECT_EQ(shape_of(graph, name), shape) << layer;
    EXPECT_EQ(graph.type(graph.find("a")).dtype, DType::f32) << layer;
  }
}

TEST(Layers, RefuseWhatDoesNotFit) {
  for (const auto& [layer, message] : std::vector<Refused>{
           {"op: linaer", "unknown op 'linaer'; did you mean 'linear'?"},
           {"po: linear", "did you mean 'op'?"},
           {"op: linear", "layer 'a' (linear) needs 'features'"},
           {"op: linear, features: 3, tie: v",
            "has shape [3, 6], but is tied to one of shape [12]"},
           {"op: linear, features: 3, tie: seq", "must name a parameter"},
           {"op: linear, features: 3, tie: v, init: {normal: 1}", "has no effect"},
           {"op: linear, features: 3, init: {normal: 1, uniform: 1}", "exactly one of"},
           {"op: embedding, in: seq, rows: 3, features: 3", "must have dtype i32 or i64"},
           {"op: position_embedding, in: seq, rows: 4", "the sequence has length 5"},
           {"op: attention, in: seq, heads: 5", "12 features do not divide into 5 heads"},
           {"op: attention, in: seq, heads: 4, kv_heads: 3", "must divide 'heads'"},
           {"op: attention, in: seq, heads: 4, rope: 100", "even head size"},
           {"op: conv, in: ids, channels: 1, kernel: 1", "it needs [batch, channels]"},
           {"op: conv, in: image, channels: 3, kernel: 1, groups: 2", "'groups' (2) must divide"},
           {"op: conv, in: image, channels: 3, kernel: [1, 1, 1]", "'kernel' has 3 entries"},
           {"op: conv, in: image, channels: 3, kernel: 8", "d.yaml:10:5: layer 'a' (conv): "},
           {"op: conv_transpose, channels: 1, kernel: 2, output_padding: 1", "must be less than"},
           {"op: max_pool, kernel: 3, padding: 2", "at most half"},
           {"op: upsample, scale: 2, mode: bilinear", "must be nearest"},
           {"op: dropout, p: 1.5", "must be at most 1"},
           {"op: add", "must give at least 2 inputs, but gives 0"},
           {"op: relu, in: [seq, seq]", "must give 1 input, but gives 2"},
           {"op: matmul, in: [seq, seq]", "cannot multiply [2, 5, 12] by [2, 5, 12]"},
           {"op: reshape, in: seq, shape: [7, -1]", "cannot reshape [2, 5, 12] to [7, -1]"},
           {"op: reshape, in: seq, shape: [-1, -1]", "cannot reshape"},
           {"op: transpose, in: seq, order: [0, 1, 1]", "each dim"},
           {"op: slice, in: seq, dim: 1, start: 5", "selects nothing"},
           {"op: expand, in: seq, shape: [12]", "cannot expand"},
           {"op: sum, in: seq, dims: [2, -1]", "has dim 2 twice"},
           {"op: softmax, in: seq, dim: 3", "has no dim 3"},
           {"op: param, shape: [batch]", "must be an integer"},
           {"op: reshard, in: v, to: [a, b]", "'to' has 2 entries"},
           {"op: cross_entropy, in: [image, ids]", "need labels of shape [2, 4, 9]"},
           {"op: mse, in: [seq, stack]", "but the target has shape"}}) {
    EXPECT_THAT(refusal(one_layer(layer)), HasSubstr(message)) << layer;
  }
  EXPECT_THAT(refusal(kClassifier, {"model.up.in=null"}), HasSubstr("no layer comes before it"));
}

TEST(Layers, RefuseMoreClassesThanTheirFloatsCanCount) {
  EXPECT_THAT(refusal(kClassifier, {"model.head.features=16_777_217"}),
              HasSubstr("more than 2^24"));
  EXPECT_NO_THROW(parse(kClassifier, {"model.head.features=16_777_217", "train.precision=f64"}));
}

TEST(Layers, StartFromPyTorchsDistributions) {
  const auto initial = [](const std::string& layer, const char* name) {
    const Graph graph = graph_of(parse(one_layer(layer)));
    const Attrs& attrs = graph.producer(graph.find(name)).attrs;
    return std::pair(attrs.text("distribution"), attrs.number("value"));
  };
  using testing::DoubleEq;
  using testing::Pair;
  const std::string linear = "op: linear, in: seq, features: 3, init: {normal: 0.02}";
  const std::string window = ", in: image, channels: 6, groups: 2, kernel: 3";
  EXPECT_THAT(initial(linear, "a.weight"), Pair("normal", 0.02));
  EXPECT_THAT(initial(linear, "a.bias"), Pair("uniform", DoubleEq(1 / std::sqrt(12))));
  EXPECT_THAT(initial("op: conv" + window, "a.weight"),
              Pair("uniform", DoubleEq(1 / std::sqrt(18))));
  EXPECT_THAT(initial("op: conv_transpose" + window, "a.bias"),
              Pair("uniform", DoubleEq(1 / std::sqrt(27))));
  EXPECT_THAT(initial("op: embedding, in: ids, rows: 2, features: 2", "a.weight"),
              Pair("normal", 1));
  EXPECT_THAT(initial("op: batch_norm", "a.running_var"), Pair("constant", 1));
}

constexpr const char* kMixed = R"(
inputs: {ids: {shape: [batch, 3], dtype: i32}}
model:
  - {op: embedding, name: embed, rows: 7, features: 4}
  - {op: dropout, name: drop}
  - {op: batch_norm, name: norm}
  - {op: reshape, name: rows, shape: [batch, 3, 4]}
  - {op: mul, name: half, in: [0.5, rows]}
  - {op: linear, name: logits, features: 7, tie: embed.weight}
  - {op: cross_entropy, name: loss, in: [logits, ids]}
  - {op: linear, name: spare, in: half, features: 1}
data: {batch: 2}
train: {steps: 1, optimizer: adamw, clip_norm: 1, params: {norm.bias: {frozen: true}}}
)";

TEST(Model, HasTheSameNamesForAnyBatchAndMode) {
  const Deck deck = parse(kMixed);
  const Graph training = build_model(deck, 5, true, table());
  const Graph evaluation = build_model(deck, 1, false, table());
  EXPECT_EQ(training.all_names(), evaluation.all_names());
  EXPECT_EQ(training.updates.size(), 2);
  EXPECT_TRUE(evaluation.updates.empty());
}

TEST(Model, GivesEachLayerItsOwnOutputAndItsOperandsAndParameters) {
  const Graph graph = graph_of(parse(kMixed));
  for (int i = 0; i < length(graph.layers); ++i) {
    EXPECT_EQ(graph.producer(graph.find(graph.layers[i].name)).layer, i);
  }
  EXPECT_THAT(graph.layers.at(4).inputs, ElementsAre(graph.find("rows")));
  EXPECT_THAT(graph.layers.at(5).inputs, ElementsAre(graph.find("half"), graph.find("embed.weight"),
                                                     graph.find("logits.bias")));
  EXPECT_EQ(graph.find("logits.weight"), kNone);
}

TEST(Identity, IgnoresBatchInitialValuesAndReshardsButNotTheModel) {
  const auto identity = [](const Strings& overrides) {
    return model_identity(parse(kMixed, overrides), table());
  };
  const Strings original = identity({});
  EXPECT_EQ(identity({"data.batch=9", "model.embed.init={constant: 1}", "model.drop.p=1 / 2",
                      "model.7={op: reshard, in: half, to: [dp]}",
                      "model.8={op: linear, name: spare, features: 1}"}),
            original);
  for (const char* change :
       {"model.spare.in=rows", "model.spare.bias=false", "model.norm.eps=1e-3",
        "model.half.in.0=0.25", "model.logits.tie=null", "inputs.ids.dtype=i64"}) {
    EXPECT_NE(identity({change}), original) << change;
  }
}

TEST(Training, UpdatesOnlyWhatIsNeitherFrozenNorUnusedAndGatesEveryUpdate) {
  const Deck deck = parse(kMixed);
  Graph graph = graph_of(deck, true);
  Builder builder(graph, table());
  nn::add_training(builder.val(graph.find("loss")), deck.train.optimizer, 1);
  Strings updated;
  std::set<ValueId> gates;
  for (const Update& update : graph.updates) {
    const Node& gate = graph.producer(update.value);
    const std::string name = graph.producer(update.state).attrs.text("name");
    updated.push_back(name);
    gates.insert(gate.inputs.at(0));
    EXPECT_EQ(gate.role, Role::update);
    EXPECT_EQ(gate.inputs.at(2), update.state);
    if (name.find("running") != std::string::npos) continue;
    EXPECT_EQ(gate.origin, graph.values[graph.find(name.substr(0, name.find(':')))].producer);
  }
  Strings expected{"norm.running_mean", "norm.running_var"};
  for (const std::string name : {"embed.weight", "norm.weight", "logits.bias"}) {
    expected.insert(expected.end(), {name + ":exp_avg", name + ":exp_avg_sq", name});
    EXPECT_NE(graph.find(name + ":grad"), kNone);
  }
  EXPECT_EQ(updated, expected);
  EXPECT_EQ(gates.size(), 1);
  EXPECT_EQ(graph.find("spare.weight:grad"), kNone);
}

// The elements of a sample of `ids` [batch, 4, 6] that reach an embedding through `layers`.
std::set<Index> checked_elements(const std::string& layers) {
  const Deck deck =
      parse("inputs: {ids: {shape: [batch, 4, 6], dtype: i64}}\ndata: {batch: 3}\nmodel: [" +
            layers + ", {op: embedding, name: e, rows: 11, features: 2}]");
  std::set<Index> elements;
  for (const IndexLimit& limit : deck.inputs[0].limits) {
    EXPECT_EQ(limit.limit, 11);
    EXPECT_EQ(limit.layer, "e");
    const std::vector<Range>& ranges = limit.part.ranges;
    for (Index i = ranges.at(0).lo; i < ranges[0].hi; ++i) {
      for (Index j = ranges.at(1).lo; j < ranges[1].hi; ++j) elements.insert(i * 6 + j);
    }
  }
  return elements;
}

TEST(IndexLimits, FollowMovementBackToTheInput) {
  EXPECT_EQ(checked_elements("{op: reshape, shape: [-1]}, {op: reshard, to: [a]}").size(), 24);
  EXPECT_THAT(checked_elements("{op: transpose, order: [0, 2, 1]}, {op: slice, dim: 1, start: 5}"),
              ElementsAre(5, 11, 17, 23));
  EXPECT_THAT(checked_elements("{op: reshape, shape: [-1, 8]}, {op: slice, dim: 1, start: 6}"),
              ElementsAre(6, 7, 14, 15, 22, 23));
  EXPECT_THAT(checked_elements("{op: concat, in: [ids, ids], dim: 2}, {op: slice, dim: 1, stop: 1},"
                               "{op: expand, shape: [2, batch, 9, 12]},"
                               "{op: slice, dim: 3, start: 5, stop: 8}"),
              ElementsAre(0, 1, 5));
}

TEST(IndexLimits, CoverExactlyAnyRunOfAFlattenedInput) {
  for (int start = 0; start < 24; ++start) {
    for (int stop = start + 1; stop <= 24; ++stop) {
      Shape expected(stop - start);
      std::iota(expected.begin(), expected.end(), start);
      EXPECT_THAT(checked_elements("{op: flatten}, {op: slice, dim: 1, start: " +
                                   std::to_string(start) + ", stop: " + std::to_string(stop) + "}"),
                  testing::ElementsAreArray(expected));
    }
  }
}

TEST(IndexLimits, OfLabelsAllowTheIgnoredValue) {
  const Deck deck = parse(kClassifier, {"model.loss.ignore_index=9"});
  EXPECT_TRUE(deck.inputs.at(0).limits.empty());
  EXPECT_THAT(deck.inputs.at(1).limits,
              ElementsAre(testing::FieldsAre(Box{}, 3, 9, "loss", std::nullopt),
                          testing::FieldsAre(Box{}, 3, -100, "hits", std::nullopt)));
}

std::string page(const std::string& name) {
  std::stringstream text;
  text << std::ifstream(WEFT_SOURCE_DIR "/docs/" + name).rdbuf();
  return text.str();
}

TEST(Manual, ListsEveryLayerWithItsAttributes) {
  const std::string text = page("ops.md");
  for (const nn::LayerDef& def : nn::layer_table()) {
    std::istringstream lines(text);
    std::string row;
    // A later table may have a key of the same name, as `while` has `max`.
    for (std::string line; row.empty() && std::getline(lines, line);) {
      const std::string first_cell = line.substr(0, line.find('|', 1));
      if (line.starts_with('|') && first_cell.find('`' + def.op + '`') != std::string::npos)
        row = line;
    }
    EXPECT_NE(row, "") << def.op;
    for (const nn::Field& field : def.fields) {
      EXPECT_THAT(row, HasSubstr((field.needed ? "**`" : " `") + field.key)) << def.op;
    }
  }
}

TEST(Manual, HasAnExampleDeckThatReads) {
  const std::string text = page("deck.md");
  const std::size_t start = text.find("```yaml\n") + 8;
  const Deck deck = parse(text.substr(start, text.find("```", start) - start));
  EXPECT_THAT(shape_of(graph_of(deck), "h.1.up.weight"), ElementsAre(256, 64));
}

}  // namespace
}  // namespace weft::test
