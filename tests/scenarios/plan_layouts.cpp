// Which layouts and collectives a few pins lead to.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "placements.hpp"
#include "plan.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;
using testing::Not;

Job wide_gpt(int layers) {
  return {model("gpt"),
          8,
          on_mesh("dp: 2, mp: 4", kTensorPins),
          {"vars={width: 768, heads: 12, hidden: 3072, context: 512, vocabulary: 32768, "
           "dropout: 0.1, layers: " +
               std::to_string(layers) + "}",
           "data.batch=8", "train.precision=f32"}};
}

Job wide_mlp(int ranks, const std::string& parallel) {
  return {make_deck(4, {{"x", "1024"}, {"y", "1024"}}, R"(
  - {op: layer_norm, name: norm, in: x}
  - {op: linear, name: up, features: 4096}
  - {op: gelu, name: act}
  - {op: linear, name: down, features: 1024}
  - {op: mse, name: loss, in: [down, y]})"),
          ranks,
          parallel,
          {"train.precision=f32"}};
}

bool is_parameter(const std::string& name) {
  return name.ends_with(".weight") || name.ends_with(".bias");
}

TEST(TensorSplit, LeavesTheSecondProductPartialAndUndoesAReshardBackwards) {
  const Plan made = plan({two_products_deck(), 2, kTwoProducts});
  EXPECT_EQ(made.values.at("first").layout, "[_, mp]");
  EXPECT_EQ(made.values.at("first.bias").layout, "[mp]");
  EXPECT_EQ(made.values.at("second").partial, "mp");
  EXPECT_EQ(made.values.at("out").local_shape, (Shape{4, 8}));
  EXPECT_EQ(made.values.at("moved").local_shape, (Shape{2, 8}));
  EXPECT_EQ(made.count({"all_gather", "forward"}), 0);
  EXPECT_EQ(made.count({"all_gather", "backward"}), 1);
  EXPECT_EQ(made.bytes({"all_gather", "backward"}), 2 * 8 * 8);
}

TEST(TensorSplit, QuartersTheWeightsOfAGpt) {
  const Plan made = plan(wide_gpt(2), 3);
  const std::map<std::string, Shape> local{{"h.1.attn.q.weight", {192, 768}},
                                           {"h.1.attn.k.weight", {192, 768}},
                                           {"h.1.attn.v.weight", {192, 768}},
                                           {"h.1.attn.v.bias", {192}},
                                           {"h.1.attn.out.weight", {768, 192}},
                                           {"h.1.attn.out.bias", {768}},
                                           {"h.0.up.weight", {768, 768}},
                                           {"h.0.up.bias", {768}},
                                           {"h.0.down.weight", {768, 768}},
                                           {"wte.weight", {8192, 768}},
                                           {"wpe.weight", {512, 768}},
                                           {"h.0.ln1.weight", {768}},
                                           {"ln_f.bias", {768}},
                                           {"logits", {4, 512, 8192}}};
  for (const auto& [name, shape] : local)
    EXPECT_EQ(made.values.at(name).local_shape, shape) << name;
}

TEST(TensorSplit, ReducesEachGradientOnceAndGathersNothing) {
  const Plan made = plan(wide_gpt(2), 3);
  int parameters = 0;
  for (const auto& [name, value] : made.values) {
    if (!is_parameter(name)) continue;
    ++parameters;
    EXPECT_EQ(made.count({.value = name + ":grad"}), 1) << name;
    EXPECT_EQ(made.count({"all_reduce", "", {3, 7}, name + ":grad"}), 1) << name;
  }
  EXPECT_EQ(parameters, 2 * 16 + 4);
  EXPECT_EQ(made.count({"all_reduce"}), made.count({}));
  for (const PlannedCollective& collective : made.find({.ranks = {0, 1, 2, 3}})) {
    EXPECT_LE(collective.bytes, 4 * 512 * 768 * 4) << "more than one activation";
  }
}

TEST(TensorSplit, NeedsTwoAllReducesEachWayForABlock) {
  const Plan two = plan(wide_gpt(2), 3);
  const Plan three = plan(wide_gpt(3), 3);
  for (const char* role : {"forward", "backward"}) {
    const Wanted wanted{"all_reduce", role, {0, 1, 2, 3}};
    EXPECT_EQ(three.count(wanted) - two.count(wanted), 2) << role;
  }
}

TEST(DataParallel, ReducesOnlyGradientsAndScalars) {
  for (const Job& job : {wide_mlp(4, on_mesh("dp: 4")), Job{model("gpt"), 3, on_mesh("dp: 3")}}) {
    const Plan made = plan(job);
    EXPECT_GT(made.count({}), 0);
    EXPECT_EQ(made.count({"all_reduce"}), made.count({}));
    for (const PlannedCollective& collective : made.collectives) {
      if (collective.bytes <= 16) continue;
      EXPECT_THAT(collective.values, testing::Each(testing::AnyOf(testing::EndsWith(":grad"),
                                                                  testing::StartsWith("loss"))));
    }
  }
}

TEST(DataParallel, OnOneRankCommunicatesNothing) {
  EXPECT_EQ(plan({model("gpt"), 1, on_mesh("dp: 1, mp: 1", kTensorPins)}).count({}), 0);
  EXPECT_EQ(plan({model("cnn")}).count({}), 0);
}

TEST(FurtherMeshes, EachRankCreatesOnlyItsOwnGroups) {
  const Job job{three_sums_deck(), 4, kOverlappingGroups};
  const std::vector<std::vector<std::vector<int>>> groups{
      {{0, 1}, {0, 2}}, {{0, 1}}, {{2, 3}, {0, 2}}, {{2, 3}}};
  for (int rank = 0; rank < 4; ++rank) {
    const Plan made = plan(job, rank);
    EXPECT_EQ(made.count({}), length(groups[rank]));
    for (const auto& group : groups[rank]) EXPECT_EQ(made.count({"all_reduce", "", group}), 1);
  }
  const std::string text = plan_text(job, 1);
  ASSERT_THAT(text, AllOf(HasSubstr("startup"), HasSubstr("main")));
  EXPECT_THAT(text.substr(text.find("startup")),
              AllOf(HasSubstr("{0, 1}"), Not(HasSubstr("{0, 2}")), Not(HasSubstr("{2, 3}"))));
}

TEST(FurtherMeshes, AForcedOperandIsGatheredAndStaysWhole) {
  const Job job{one_product_deck(), 4, kOuterRanks};
  const Plan last = plan(job, 3);
  EXPECT_EQ(last.values.at("x").local_shape, (Shape{2, 6}));
  EXPECT_EQ(last.values.at("y").local_shape, (Shape{4, 5}));
  EXPECT_EQ(last.count({"all_gather", "forward", {0, 3}, "x"}), 1);
  EXPECT_EQ(last.count({}), 1);
  EXPECT_EQ(plan(job, 1).count({}) + plan(job, 2).count({}), 0);
}

// The early rank sends its shard of the GELU output to its partner and gets its gradient back.
void expect_shard_traffic(const Job& job, int early, int late, Index bytes) {
  const Plan sender = plan(job, early);
  const Plan receiver = plan(job, late);
  ASSERT_EQ(sender.count({"send", "forward"}), 1);
  EXPECT_THAT(sender.find({"send", "forward"})[0].ranks, testing::Contains(late));
  EXPECT_EQ(sender.bytes({"send", "forward"}), bytes);
  EXPECT_EQ(sender.count({"recv", "backward"}), 1);
  EXPECT_EQ(receiver.count({"recv", "forward"}), 1);
  ASSERT_EQ(receiver.count({"send", "backward"}), 1);
  EXPECT_THAT(receiver.find({"send", "backward"})[0].ranks, testing::Contains(early));
  EXPECT_EQ(receiver.bytes({"send", "backward"}), bytes);
}

TEST(FurtherMeshes, MoveOnlyTheShardsOfTheValueBetweenThem) {
  constexpr Index kWhole = Index{4} * 4096 * 4;
  expect_shard_traffic(wide_mlp(2, kTwoRanks), 0, 1, kWhole);
  expect_shard_traffic(wide_mlp(4, kTwoPairs), 1, 3, kWhole / 2);
  expect_shard_traffic(wide_mlp(4, kGeluPinnedLate), 0, 2, kWhole / 2);
  for (const int early : {0, 1, 4, 5}) {
    expect_shard_traffic(wide_mlp(8, kTwoSquares), early, early + 2, kWhole / 4);
  }
}

// These facts are those that the tests of PaddlePaddle's SPMD rules assert, where the operands'
// layouts leave no choice. A model transcribed them; Paddle was not run.
struct ForcedCase {
  std::string mesh;
  int batch = 1;
  Input x;
  std::string layers;  // the last is called y
  std::string pins;
  std::string layout;
  std::string partial;
};

std::vector<ForcedCase> forced_cases() {
  const std::string product =
      "[{op: param, name: w, shape: [32, 48]}, {op: matmul, name: y, in: [x, w]}]";
  const std::string lookup = "[{op: embedding, name: y, in: x, rows: 512, features: 768}]";
  const std::string conv = "[{op: conv, name: y, in: x, channels: 10, kernel: 3, bias: false}]";
  const Input ids{"x", "1024", 512};
  const Input rows{"x", "32"};
  const Input images{"x", "4, 8, 8"};
  const auto one = [](const std::string& rest) { return "[{name: y, in: x, " + rest + "}]"; };
  return {
      {"a: 2, b: 3", 64, rows, product, "x: [b, a], w: [a, _]", "[b, _]", "a"},
      {"a: 2, b: 3", 64, rows, product, "x: [b, _], w: [_, _]", "[b, _]"},
      {"a: 2, b: 3",
       6,
       {"x", "12, 48, 24"},
       one("op: reshape, shape: [1, 72, 48, 4, 6]"),
       "x: [a, _, b]",
       "[_, a, b, _, _]"},
      {"a: 2, b: 3",
       6,
       {"x", "5, 3072"},
       one("op: reshape, shape: [batch, 5, 16, 192]"),
       "x: [b, _, a]",
       "[b, _, a, _]"},
      {"a: 2, b: 4", 4, ids, lookup, "x: [b], y.weight: [_, _]", "[b, _, _]"},
      {"a: 2, b: 4", 4, ids, lookup, "x: [b], y.weight: [_, a]", "[b, _, a]"},
      {"a: 2, b: 4", 4, ids, lookup, "x: [b], y.weight: [a, _]", "[b, _, _]", "a"},
      {"a: 2, b: 3", 64, {"x", "32, 1024"}, one("op: layer_norm"), "x: [b]", "[b, _, _]"},
      {"a: 4", 64, rows, one("op: max, dims: [0]"), "x: [a]", "[_]", "a"},
      {"a: 4", 64, rows, one("op: max, dims: [0, 1]"), "x: [a]", "[]", "a"},
      {"a: 4", 64, {"x", "36"}, one("op: transpose, order: [1, 0]"), "x: [a]", "[_, a]"},
      {"a: 2, b: 3",
       64,
       {"x", "48, 36, 24"},
       one("op: transpose, order: [-1, 0, -2, 1]"),
       "x: [_, _, a, b]",
       "[b, _, a, _]"},
      {"a: 2, b: 2, c: 2", 2, images, conv, "x: [a], y.weight: [b]", "[a, b, _, _]"},
      {"a: 2, b: 2, c: 2", 2, images, conv, "x: [a, c], y.weight: [b, c]", "[a, b, _, _]", "c"},
  };
}

TEST(ForcedLayouts, AreThoseOfPaddlePaddleAndMoveNoOperand) {
  for (const ForcedCase& forced : forced_cases()) {
    SCOPED_TRACE(forced.layers + " with " + forced.pins);
    int ranks = 1;
    for (const char c : forced.mesh) ranks *= std::isdigit(c) != 0 ? c - '0' : 1;
    const Plan made = plan({make_deck(forced.batch, {forced.x}, " " + forced.layers), ranks,
                            "{mesh: {" + forced.mesh + "}, shard: {" + forced.pins + "}}"});
    EXPECT_EQ(made.values.at("y").layout, forced.layout);
    EXPECT_EQ(made.values.at("y").partial, forced.partial);
    // A partial result is reduced when it is fetched.
    EXPECT_EQ(made.count({}), forced.partial.empty() ? 0 : made.count({.value = "y"}));
  }
}

TEST(ForcedLayouts, KeepTheVocabularySplitThroughTheLoss) {
  const std::string deck = make_deck(8, {{"x", "1024, 50304"}, {"label", "1024", 50304}}, R"(
  - {op: softmax, name: chances, in: x, dim: -1}
  - {op: cross_entropy, name: y, in: [x, label]})");
  const Plan made = plan({deck, 8, "{mesh: {a: 2, b: 4}, shard: {x: [_, _, a], label: [_, _]}}"});
  EXPECT_EQ(made.values.at("chances").layout, "[_, _, a]");
  EXPECT_EQ(made.count({"all_reduce", "", {0, 4}}), made.count({}));
  for (const PlannedCollective& collective : made.collectives) {
    EXPECT_LE(collective.bytes, 3 * 8 * 1024 * 4) << "more than a few numbers for each row";
  }
}

TEST(Refusal, NamesAPatternThatMatchesNothing) {
  const auto with = [](const std::string& more) {
    return refusal({model("gpt"), 4, on_mesh("dp: 2, mp: 2", "", more)});
  };
  EXPECT_THAT(with("shard: {h.*.upp.weight: [mp]}"), HasSubstr("h.*.upp.weight"));
  EXPECT_THAT(with("shard: {'*.up.weight': [mp]}"), HasSubstr("*.up.weight"));
  EXPECT_THAT(with("recompute: [g.*]"), HasSubstr("g.*"));
  EXPECT_THAT(with("operands: {nothing: [[_]]}"), HasSubstr("nothing"));
  EXPECT_THAT(with("meshes: {side: {ranks: [0], axes: {x: 1}}}, place: {nothing: side}"),
              HasSubstr("nothing"));
  EXPECT_THAT(with("pipeline: {axis: mp, cuts: [h.7]}"), HasSubstr("h.7"));
}

TEST(Refusal, NamesWhatIsWrongWithAPinOrAMesh) {
  const auto with = [](const std::string& parallel) {
    return refusal({model("gpt"), 4, parallel});
  };
  const auto pinned = [&](const std::string& pins) { return with(on_mesh("dp: 2, mp: 2", pins)); };
  EXPECT_THAT(pinned("wte.weight: [tp]"), HasSubstr("'tp'"));
  EXPECT_THAT(pinned("wte.weight: [mp, mp]"), AllOf(HasSubstr("mp"), HasSubstr("twice")));
  EXPECT_THAT(pinned("wte.weight: [_, _, mp]"),
              AllOf(HasSubstr("wte.weight"), HasSubstr("[11, 9]")));
  EXPECT_THAT(pinned("wte.weight: {mesh: side, layout: [x]}"), HasSubstr("'side'"));
  EXPECT_THAT(with(on_mesh("dp: 3")), AllOf(HasSubstr("3"), HasSubstr("4")));
  EXPECT_THAT(with(on_mesh("dp: rest, mp: 3")), AllOf(HasSubstr("3"), HasSubstr("4")));
  EXPECT_THAT(with("{mesh: {x: 4}, data: dp}"), HasSubstr("'dp'"));
  EXPECT_THAT(with(on_mesh("dp: 4", "", "meshes: {side: {ranks: [0, 9], axes: {x: 2}}}")),
              AllOf(HasSubstr("9"), HasSubstr("rank")));
}

}  // namespace
}  // namespace weft::test
