// What is refused of ragged inputs, control flow, sparse tables, derivatives and several losses.

#include "deck/decks.hpp"

namespace weft::test {
namespace {

using testing::HasSubstr;

constexpr const char* kHead = R"(
inputs:
  x: {shape: [batch, 8, 3], ragged: true}
  other: {shape: [batch, 8, 3], ragged: other}
  ids: {shape: [batch, 8], dtype: i32, ragged: true}
  p: {shape: [batch, 3]}
  key: {shape: [batch]}
data: {batch: 4}
blocks:
  same: [{op: tanh, name: y}]
  wider: [{op: linear, features: 5}]
  mixing: [{op: softmax, dim: 0}]
  counting: [{op: batch_norm}]
  positive: [{op: sum, dims: [1]}]
  pair: {inputs: [a, b], outputs: [sum, b], layers: [{op: add, name: sum, in: [a, b]}]}
model:
)";

// `layers` are entries of the model, between commas.
std::string deck_of(const std::string& layers) { return kHead + ("  [" + layers + "]\n"); }

void expect_models_refused(const std::vector<Refused>& cases, const Strings& overrides = {}) {
  for (const auto& [layers, message] : cases)
    EXPECT_THAT(refusal(deck_of(layers), overrides), HasSubstr(message)) << layers;
}

TEST(Ragged, NoLayerMixesPaddingIn) {
  const std::string mixes = "is ragged, and this layer cannot keep its padding apart";
  expect_models_refused({
      {"{op: flatten, in: x}", mixes},
      {"{op: reshape, in: x, shape: [-1, 3]}", mixes},
      {"{op: transpose, in: x, order: [1, 0, 2]}", mixes},
      {"{op: concat, in: [x, x], dim: 1}", mixes},
      {"{op: matmul, in: [x, x], transpose_b: true}", mixes},
      {"{op: mean, in: x, dims: [0]}", mixes},
      {"{op: conv, in: x, channels: 2, kernel: 1}", mixes},
      {"{op: batch_norm, in: x}", "its channels are a ragged dim"},
      {"{op: transpose, in: x, order: [0, 2, 1]}, {op: linear, features: 2}", mixes},
      {"{op: transpose, in: x, order: [0, 2, 1]}, {op: lstm, features: 2}",
       "the ragged dim of [4, 3, 8] is 2"},
      {"{op: add, in: [x, other]}", "different lengths, those of 'time' and of 'other'"},
      {"{op: mse, in: [x, other]}", "different lengths"},
      {"{op: slice, name: a, in: x, dim: 1, stop: 7}, {op: slice, name: b, in: x, dim: 1, stop: "
       "-1}, {op: add, in: [a, b]}",
       "where 'time' has 1, they have 1 and 0"},
      {"{op: slice, in: x, dim: 1, start: -2}", "cannot count from the end"},
      {"{op: lengths, in: p}", "no ragged dim"},
  });
}

TEST(Ragged, BucketsMustFitTheModel) {
  const std::string deck =
      deck_of("{op: transpose, in: x, order: [0, 2, 1]}, {op: conv, channels: 2, kernel: 3}");
  EXPECT_EQ(parse(deck, {"data.buckets=2"}).data.ragged[0].buckets, (Shape{4, 8}));
  EXPECT_EQ(parse(deck, {"data.buckets={other: [5, 2]}"}).data.ragged[1].buckets, (Shape{2, 5, 8}));
  EXPECT_THAT(refusal(deck, {"data.buckets=[2]"}),
              HasSubstr("does not fit the shortest of data.buckets"));
  EXPECT_THAT(refusal(deck, {"data.buckets=[9]"}), HasSubstr("'buckets'"));
  EXPECT_THAT(refusal(deck, {"data.buckets={tim: 2}"}), HasSubstr("the names are time, other"));
  EXPECT_THAT(refusal(deck, {"inputs.ids.shape=[batch, 9]"}),
              HasSubstr("give lengths of its own a name"));
  EXPECT_THAT(refusal(deck, {"inputs.key.ragged=true"}), HasSubstr("needs a dim after 'batch'"));
  expect_overrides_refused({{"data.buckets=4", "needs an input that is ragged"},
                            {"data.test.x.truncate=true", "needs an input that is 'ragged'"}});
}

TEST(Sequences, LayersNameWhatDoesNotFit) {
  expect_models_refused({
      {"{op: gru, in: p, features: 2}", "[batch, time, features]"},
      {"{op: gru, in: x, features: 2, dropout: 0.5}", "there is only one"},
      {"{op: gru, in: x, features: 2, reverse: true, bidirectional: true}", "does not go with"},
      {"{op: ctc, in: [x, ids], blank: 3}", "there are 3 classes"},
      {"{op: error_rate, in: [x, ids]}", "it compares integers"},
      {"{op: crf, in: [other, ids]}", "different lengths"},
      {"{op: crf_decode, in: x, of: p}", "must name a crf layer"},
      {"{op: ctc_decode, in: x}, {op: embedding, rows: 3, features: 2}", "must come from an input"},
  });
}

TEST(ControlFlow, NamesWhatDoesNotFit) {
  expect_models_refused({
      {"{op: if, in: p, condition: p, then: same}", "one number or one for each sample"},
      {"{op: if, in: p, condition: key, then: wider}",
       "gives shape [4, 5], but where the condition fails"},
      {"{op: if, in: p, condition: key, then: mixing}", "(softmax) combines samples"},
      {"{op: if, in: p, condition: key, then: counting}", "cannot be in an 'if' or a 'while'"},
      {"{op: if, in: [p, p], condition: key, then: pair, else: same}",
       "has 2 outputs, but 'else' has 1"},
      {"{op: if, name: r, in: p, condition: key, then: same}, {op: relu, in: r.then.y}",
       "from outside its 'if'"},
      {"{op: while, in: p, condition: positive, body: same}", "needs 'max'"},
      {"{op: while, in: p, condition: positive, body: wider, max: 2}",
       "gives shape [4, 5] for a value of shape [4, 3]"},
      {"{op: while, in: p, condition: positive, body: same, max: 9000}", "more than 20000 layers"},
      {"{op: whilst, in: p}", "did you mean 'while'"},
      {"{op: array_write, in: [x, 0, key]}", "an entry of [4, 8, 3] has shape [4, 3]"},
  });
}

TEST(ControlFlow, ALoopHasItsParametersOnceAndMayChangeItsMaximum) {
  const auto looping = [](const char* most) {
    return parse(deck_of(std::string("{op: linear, in: p, features: 5}, {op: while, name: w, "
                                     "condition: positive, body: wider, max: ") +
                         most + "}"));
  };
  const Strings names = graph_of(looping("3")).all_names();
  EXPECT_EQ(std::ranges::count_if(names, [](auto& name) { return name.ends_with(".weight"); }), 2);
  EXPECT_THAT(names, testing::IsSupersetOf({"w.linear_0.weight", "w.2.linear_0"}));
  EXPECT_EQ(model_identity(looping("3"), table()), model_identity(looping("7"), table()));
}

TEST(Blocks, PassSeveralValuesFromCopyToCopy) {
  const Graph graph = graph_of(parse(deck_of("{block: pair, name: h, in: [p, 2], repeat: 2}")));
  EXPECT_EQ(graph.find("h.sum"), graph.find("h.1.sum"));
  EXPECT_EQ(graph.find("h"), graph.find("h.sum"));
  EXPECT_EQ(graph.producer(graph.find("h")).inputs,
            (std::vector{graph.find("h.0.sum"), graph.find("h.b")}));
  expect_models_refused(
      {{"{block: pair, in: p}", "takes 2 inputs (a, b), but 'pair_0' gives it 1"}});
}

TEST(Grad, NamesWhatDoesNotFit) {
  expect_models_refused({{"{op: grad, in: [p, key]}", "does not vary with its second"},
                         {"{op: grad, in: [x, ids]}", "no derivative by integers"},
                         {"{op: gru, name: u, in: x, features: 2}, {op: grad, name: g, in: [u, "
                          "x]}, {op: grad, in: [g, x]}",
                          "layer 'g' (grad) cannot be differentiated again"}});
}

TEST(SparseTables, RefuseWhatWouldMoveOtherRows) {
  const std::string table =
      "{op: embedding, name: e, in: ids, rows: 5, features: 3, sparse: true}, ";
  const std::string loss = "{op: mean, name: loss}";
  const auto with = [&](const std::string& optimizer) {
    return refusal(deck_of(table + loss), {"train={steps: 1, optimizer: " + optimizer + "}"});
  };
  EXPECT_THAT(with("{momentum: 0.9}"), HasSubstr("momentum would move rows"));
  EXPECT_THAT(with("adamw"), HasSubstr("set train.params: {e.weight: {weight_decay: 0}}"));
  expect_models_refused({{table + "{op: linear, name: head, features: 5, tie: e.weight}, " + loss,
                          "layer 'head' gives it a dense gradient"}},
                        {"train={steps: 1}"});
}

TEST(Losses, EachTermIsAMetric) {
  const Deck deck = parse(kClassifier, {"model.loss.name=main", "train.loss={main: 2, hits: 0}"});
  EXPECT_EQ(deck.train.metrics, (Strings{"main", "hits"}));
  expect_overrides_refused({{"train.loss=[loss, hits]", "cannot be named 'loss'"},
                            {"train.loss=[hits]", "the name 'loss' is that of the sum"},
                            {"train.loss={head: 1}", "must be a single number"},
                            {"train.loss=[]", "names no layer"}});
}

}  // namespace
}  // namespace weft::test
