#include <cmath>
#include <fstream>
#include <sstream>

#include "library/arrays.hpp"
#include "support/command.hpp"
#include "weft/api/program.hpp"
#include "weft/comm/world.hpp"
#include "weft/inference/commands.hpp"
#include "weft/io/checkpoint.hpp"
#include "weft/ops/table.hpp"

namespace weft::api::test {
namespace {

using testing::HasSubstr;

constexpr char kClassifier[] = R"(
inputs:
  x: {shape: [batch, 6], dtype: f32}
  label: {shape: [batch], dtype: i32}
model:
  - {op: linear, name: up, in: x, features: 9}
  - {op: tanh, name: act}
  - {op: dropout, name: drop, p: 0.25}
  - {op: linear, name: logits, features: 5}
  - {op: cross_entropy, name: loss, in: [logits, label]}
  - {op: accuracy, name: accuracy, in: [logits, label]}
data: {batch: 7}
train:
  steps: 8
  precision: f64
  metrics: [accuracy]
  optimizer: {kind: adam, lr: 0.05}
  schedule: {kind: cosine, warmup: 2}
)";

constexpr char kByData[] = "{mesh: {dp: 4}, data: dp}";
constexpr char kHybrid[] =
    "{mesh: {dp: 2, mp: 2}, data: dp, shard: {up.weight: [mp]}, zero: {stage: 3}}";
constexpr char kPipeline[] =
    "{mesh: {pp: 2, dp: 2}, data: dp, pipeline: {axis: pp, cuts: [logits]}, micro_batches: 3}";

Model alone(const Deck& deck = Deck::parse(kClassifier)) { return {deck, MPI_COMM_SELF}; }

Model spread(const std::string& layout, Deck deck = Deck::parse(kClassifier)) {
  return {deck.set("parallel", layout), MPI_COMM_WORLD};
}

struct Samples {
  explicit Samples(Index rows = 7, int seed = 0)
      : x(numbers({rows, 6}, seed)), label(integers({rows}, 5)) {}

  Batch whole() const { return {{{"x", x.all()}, {"label", label.all()}}, x.shape[0]}; }
  Batch shared() const { return {{{"x", x.share(1)}, {"label", label.share(0)}}, x.shape[0]}; }

  Whole<double> x;
  Whole<Index> label;
};

Whole<double> room_for(const Model& model, const std::string& name, Index rows = 0) {
  return numbers(model.shape(name, rows), 99);
}

Whole<double> state_of(Model& model, const std::string& name) {
  Whole<double> values = room_for(model, name);
  model.fetch({{name, values.into()}});
  return values;
}

// One that all ranks know.
class SharedDirectory {
 public:
  SharedDirectory() : path_(own_.path()) {
    path_.resize(4096);
    MPI_Bcast(path_.data(), 4096, MPI_CHAR, 0, MPI_COMM_WORLD);
    path_.resize(path_.find('\0'));
  }
  ~SharedDirectory() { MPI_Barrier(MPI_COMM_WORLD); }

  std::string operator/(const std::string& name) const { return path_ + "/" + name; }

 private:
  weft::test::TemporaryDirectory own_;
  std::string path_;
};

TEST(Model, ComputesWhatPlainLoopsDo) {
  Model model = spread(
      kHybrid, Deck()
                   .input("x", {3})
                   .input("y", {2})
                   .layer("linear", "up", {"x"}, {{"features", 2}, {"bias", false}})
                   .layer("mse", "loss", {"up", "y"})
                   .set("data.batch", 5)
                   .set("train={steps: 1, precision: f64, optimizer: {kind: sgd, lr: 0.5}}"));
  const Whole<double> x = numbers({5, 3}, 1);
  const Whole<double> y = numbers({5, 2}, 2);
  Whole<double> weight = state_of(model, "up.weight");
  Whole<double> expected{{2, 3}, std::vector<double>(6)};
  double loss = 0;
  for (std::size_t row = 0; row < 5; ++row) {
    for (std::size_t o = 0; o < 2; ++o) {
      double miss = -y.values[row * 2 + o];
      for (std::size_t i = 0; i < 3; ++i) miss += weight.values[o * 3 + i] * x.values[row * 3 + i];
      for (std::size_t i = 0; i < 3; ++i)
        expected.values[o * 3 + i] += miss * x.values[row * 3 + i] / 5;
      loss += miss * miss / 10;
    }
  }
  Whole<double> gradient = room_for(model, "up.weight:grad");
  const Metrics metrics =
      model.step({{{"x", x.share(1)}, {"y", y.share(0)}}}, {{"up.weight:grad", gradient.into()}});
  EXPECT_NEAR(metrics.at("loss"), loss, 1e-12);
  expect_near(gradient, expected);
  for (int i = 0; i < 6; ++i) weight.values[i] -= 0.5 * expected.values[i];
  expect_near(state_of(model, "up.weight"), weight);
  EXPECT_EQ(model.steps(), 1);
}

TEST(Model, AnyBoxesAndAnyLayoutGiveTheResultOfOneRank) {
  for (const char* layout :
       {kByData, kHybrid, "auto", "{mesh: {x: 4}, shard: {x: [_, x]}}", kPipeline}) {
    SCOPED_TRACE(layout);
    Model serial = alone();
    Model model = spread(layout);
    for (const int rows : {7, 3, 7}) {
      const Samples samples(rows, static_cast<int>(model.steps()));
      for (const char* name : {"act", "up.weight:grad"}) {
        Whole<double> expected = room_for(serial, name, rows);
        Whole<double> actual = expected;
        expect_near(model.step(samples.shared(), {{name, actual.into()}}),
                    serial.step(samples.whole(), {{name, expected.into()}}));
        expect_near(actual, expected);
      }
    }
    const Samples samples(5);
    expect_near(model.evaluate(samples.shared()), serial.evaluate(samples.whole()));
    expect_near(state_of(model, "up.weight:exp_avg"), state_of(serial, "up.weight:exp_avg"));

    // Ranks 1 to 3 each want two columns, transposed and in f32, and have no labels to give.
    Whole<double> expected = room_for(serial, "logits", 5);
    serial.predict(samples.whole(), {{"logits", expected.into()}});
    std::vector<float> columns(10);
    Outputs outputs;
    if (rank() > 0) outputs["logits"] = {columns.data(), DType::f32, {5, 2}, {0, rank()}, {1, 5}};
    model.predict({{{"x", samples.x.share(0)}}, 5}, outputs);
    for (int i = 0; rank() > 0 && i < 10; ++i)
      EXPECT_FLOAT_EQ(columns[i], static_cast<float>(expected.values[i % 5 * 5 + rank() + i / 5]));
  }
}

// On the host this takes the same way as a GPU's memory does.
TEST(Model, KeepsWhatLiesBetweenTheElementsOfADeviceArray) {
  Model model = alone();
  const Samples samples;
  Batch batch = samples.whole();
  batch.inputs["x"].on_device = true;
  std::vector<double> column(14, -1);
  model.predict(batch, {{"x", {column.data(), DType::f64, {7, 1}, {0, 4}, {2, 1}, true}}});
  for (std::size_t i = 0; i < 14; ++i)
    EXPECT_EQ(column[i], i % 2 == 0 ? samples.x.values[i / 2 * 6 + 4] : -1);
}

TEST(Model, PredictsWithALayerThatTheLossDoesNotUse) {
  Deck deck = Deck::parse(kClassifier);
  deck.layer("linear", "aside", {"act"}, {{"features", 2}});
  Model serial = alone(deck);
  Model model = spread(kHybrid, deck);
  const Samples samples;
  Whole<double> expected = room_for(serial, "aside");
  Whole<double> actual = expected;
  serial.predict(samples.whole(), {{"aside", expected.into()}});
  model.predict(samples.shared(), {{"aside", actual.into()}});
  expect_near(actual, expected);
}

TEST(Model, BuiltInCodeIsTheDecksAndRunsOnAPartOfTheRanks) {
  Deck deck;
  deck.input("x", {6})
      .input("label", {}, DType::i32)
      .layer("linear", "up", {"x"}, {{"features", 9}})
      .layer("tanh", "act")
      .layer("dropout", "drop", {}, {{"p", 0.25}})
      .layer("linear", "logits", {}, {{"features", 5}})
      .layer("cross_entropy", "loss", {"logits", "label"})
      .layer("accuracy", "accuracy", {"logits", "label"})
      .set("data.batch", 7)
      .set("train={steps: 8, precision: f64, metrics: [accuracy], optimizer: adam}")
      .set("train.optimizer.lr", 0.05)
      .set("train.schedule", "{kind: cosine, warmup: 2}")
      .set("parallel.mesh.mp", "rest")
      .pin("up.weight", {"mp", "_"});
  // Three ranks in reverse order, and one.
  MPI_Comm part = MPI_COMM_NULL;
  MPI_Comm_split(MPI_COMM_WORLD, rank() == 1 ? 1 : 0, -rank(), &part);
  Model model(deck, part);
  MPI_Comm_free(&part);
  EXPECT_THAT(model.notes(), testing::Not(testing::Contains(HasSubstr("splits nothing"))));
  Model serial = alone();
  for (int step = 0; step < 3; ++step) {
    const Samples samples(7, step);
    expect_near(model.step(rank() < 2 ? samples.whole() : Batch{}), serial.step(samples.whole()));
  }
}

TEST(Model, GoesOnFromACheckpointInAnotherLayout) {
  const SharedDirectory directory;
  const std::string file = directory / "state.h5";
  const Samples samples;
  Model first = spread(kHybrid);
  for (int step = 0; step < 3; ++step) first.step(samples.shared());
  first.save(file);
  Model second = spread(kByData);
  second.restore(file);
  EXPECT_EQ(second.steps(), 3);
  for (int step = 0; step < 2; ++step)
    expect_near(second.step(samples.shared()), first.step(samples.shared()));

  Model started = spread(kByData, Deck::parse(kClassifier).set("train.init", file));
  Model forward = spread(kByData, Deck::parse(kClassifier).set("train=null"));
  std::ostringstream log;
  inference::export_model({file, directory / "model.h5"}, ops::builtin_table(),
                          comm::World(MPI_COMM_WORLD), log);
  forward.restore(directory / "model.h5");
  EXPECT_EQ(started.steps(), 0);
  const Whole<double> saved = state_of(started, "up.weight");
  expect_near(state_of(forward, "up.weight"), saved, 1e-7);
  EXPECT_THAT(refusal([&] { forward.step(samples.shared()); }), HasSubstr("'train' section"));
  Model other = spread(kByData, Deck::parse(kClassifier).set("model.act.op", "relu"));
  EXPECT_THAT(refusal([&] { other.restore(file); }), HasSubstr("the model has changed"));

  if (rank() == 0) {
    std::string bytes = weft::test::read_file(file);
    bytes.at(bytes.find({reinterpret_cast<const char*>(saved.values.data()), 8})) ^= 1;
    std::ofstream(file) << bytes;
  }
  EXPECT_THAT(refusal([&] { second.restore(file); }), HasSubstr("'up.weight' is damaged"));
  expect_near(second.step(samples.shared()), first.step(samples.shared()));
}

TEST(Model, TakesOverFromARunOnTheDecksOwnData) {
  const SharedDirectory directory;
  Deck deck = Deck::parse(kClassifier);
  deck.set("data.train={x: {random: normal}, label: {random: 5}}")
      .set("output.dir", directory / "run")
      .set("parallel", kByData);
  EXPECT_TRUE(run(deck, MPI_COMM_WORLD));
  Model model(deck, MPI_COMM_WORLD);
  model.restore(directory / "run");
  EXPECT_EQ(model.steps(), 8);
}

TEST(Model, TakesOverFromARunWithCompression) {
  const SharedDirectory directory;
  Deck deck = Deck::parse(kClassifier);
  deck.set("data.train={x: {random: normal}, label: {random: 5}}")
      .set("train.optimizer={kind: sgd, lr: 0.1, momentum: 0.9}")
      .set("output.dir", directory / "run");
  ASSERT_TRUE(run(Deck(deck).set("parallel={compression: {sparsity: 0.8, min_elements: 20}}"),
                  MPI_COMM_WORLD));
  const auto stored = [&](const std::string& name, io::Section section, const Shape& shape) {
    Whole<double> values = numbers(shape, 99);
    io::read_checkpoint(comm::World(MPI_COMM_SELF), directory / "run/latest.h5",
                        {{.name = name,
                          .section = section,
                          .dtype = weft::DType::f64,
                          .global_shape = shape,
                          .held = true,
                          .box = Box::whole(shape),
                          .data = values.values.data()}},
                        io::host_copy);
    return values;
  };
  // Each of the four workers has a row of momentum for a weight. A bias is too small to compress.
  const Whole<double> rows = stored("up.weight:momentum_buffer", io::Section::optimizer, {4, 9, 6});
  Whole<double> momentum{{9, 6}, std::vector<double>(54)};
  for (std::size_t i = 0; i < rows.values.size(); ++i) momentum.values[i % 54] += rows.values[i];

  Model model = spread(kHybrid, deck);
  Model serial = alone(deck);
  for (Model* each : {&model, &serial}) {
    each->restore(directory / "run");
    EXPECT_EQ(each->steps(), 8);
    EXPECT_THAT(each->notes(), testing::Contains(HasSubstr("no longer compressed are dropped")));
    expect_near(state_of(*each, "up.weight"), stored("up.weight", io::Section::params, {9, 6}));
    expect_near(state_of(*each, "up.weight:momentum_buffer"), momentum);
    expect_near(state_of(*each, "up.bias:momentum_buffer"),
                stored("up.bias:momentum_buffer", io::Section::optimizer, {9}));
  }
  const Samples samples;
  for (int step = 0; step < 2; ++step)
    expect_near(model.step(samples.shared()), serial.step(samples.whole()));
}

TEST(Model, TakesServersOnlyIfTheyAreSynchronous) {
  const Samples samples;
  expect_near(spread("{servers: 1}").step(samples.shared()), alone().step(samples.whole()));
  for (const char* parallel : {"{servers: {ranks: 1, mode: async}}", "{compression: 0.9}"})
    EXPECT_THAT(refusal([&] { spread(parallel); }), HasSubstr("takes only 'mode: sync'"));
}

TEST(Model, RefusesABadCallOnAllRanksAndGoesOn) {
  Model serial = alone();
  Model model = spread(kHybrid);
  const Samples samples;
  // Rank 1 has columns 1 to 4 of x, and rows 1 to 4 of the labels.
  const auto with = [&](const std::function<void(Batch&)>& change, const Outputs& outputs = {}) {
    Batch batch = samples.shared();
    if (rank() == 1) change(batch);
    return refusal([&] { model.step(batch, rank() == 1 ? outputs : Outputs{}); });
  };
  const auto giving = [&](const std::string& name, const Input& array) {
    return with([&](Batch& batch) { batch.inputs[name] = array; });
  };
  EXPECT_THAT(giving("x", samples.x.part(1, 1, 4)), HasSubstr("35 of the 42 elements"));
  EXPECT_THAT(giving("x", samples.x.part(1, 0, 4)),
              HasSubstr("ranks 1 and 3 both give [0:7, 0:1]"));
  EXPECT_THAT(giving("x", samples.x.part(1, 1, 7)), HasSubstr("rank 1 is the box [0:7, 1:7]"));
  EXPECT_THAT(giving("x", input(samples.x.values.data(), {28})),
              HasSubstr("no part of shape [7, 6]"));
  EXPECT_THAT(giving("x", input(samples.x.values.data(), {7, 4}, {1})),
              HasSubstr("but offset [1]"));
  EXPECT_THAT(giving("x", input(samples.x.values.data(), {7, -4})), HasSubstr("cannot have shape"));
  EXPECT_THAT(giving("x", input<float>(nullptr, {7, 4})), HasSubstr("no memory"));
  EXPECT_THAT(giving("lable", samples.label.share(0)), HasSubstr("did you mean 'label'"));
  EXPECT_THAT(giving("label", input(samples.x.values.data(), {4}, {1})),
              HasSubstr("is f64, but the model has i32"));
  Whole<Index> labels = samples.label;
  labels.values[3] = 5;
  EXPECT_THAT(giving("label", labels.share(0)),
              HasSubstr("has 5 at [3], outside the range 0 to 4 of layer 'loss'"));
  labels.values[3] = Index{1} << 32;
  EXPECT_THAT(giving("label", labels.share(0)), HasSubstr("which i32 cannot hold"));
  EXPECT_THAT(with([](Batch& batch) { batch.rows = 6; }), HasSubstr("rank 1 step on 6 rows"));
  EXPECT_THAT(refusal([&] { model.step({{{"x", samples.x.share(0)}}}); }),
              HasSubstr("no rank gives input 'label'"));
  EXPECT_THAT(refusal([&] { model.step({.rows = -1}); }), HasSubstr("cannot have -1 rows"));
  EXPECT_THAT(refusal([&] { rank() == 2 ? model.fetch({}) : model.predict({}, {}); }),
              HasSubstr("rank 2 fetch"));

  Whole<double> room = numbers({7, 10}, 0);
  EXPECT_THAT(with([](Batch&) {}, {{"act", room.into()}}), HasSubstr("no part of shape [7, 9]"));
  EXPECT_THAT(with([](Batch&) {}, {{"logit", room.into()}}), HasSubstr("did you mean 'logits'"));
  EXPECT_THAT(refusal([&] { model.fetch({{"act", room.into()}}); }),
              HasSubstr("state has no 'act'"));

  Samples broken;
  broken.x.values[8] = NAN;
  EXPECT_THAT([&] { model.step(broken.shared()); },
              testing::ThrowsMessage<comm::AgreedError>(HasSubstr("step 1 is not finite")));
  expect_near(model.step(samples.shared()), serial.step(samples.whole()));
}

TEST(Model, RefusesABadDeckOnAllRanks) {
  const auto with = [](const std::string& change) {
    return refusal([&] { spread(kByData, Deck::parse(kClassifier).set(change)); });
  };
  EXPECT_THAT(with(rank() == 2 ? "model.up.featurs=3" : "train.seed=0"), HasSubstr("on rank 2"));
  EXPECT_THAT(with("train.seed=" + std::to_string(rank())), HasSubstr("have different decks"));
  EXPECT_THAT(with("train={epochs: 1, optimizer: sgd, schedule: cosine}"), HasSubstr("no epochs"));
  EXPECT_THROW(Model(Deck::parse(kClassifier), MPI_COMM_NULL), Error);
}

constexpr char kSequences[] = R"(
inputs:
  words: {shape: [batch, 8], dtype: i32, ragged: time}
model:
  - {op: embedding, name: embed, rows: 11, features: 3}
  - {op: mean, name: pooled, dims: 1}
  - {op: sum, name: loss}
data: {batch: 5, buckets: [4, 8]}
train: {steps: 1, precision: f64, optimizer: sgd}
)";

TEST(Model, TakesSequencesWithAnyPadding) {
  Model model = spread(kByData, Deck::parse(kSequences));
  const Whole<double> table = state_of(model, "embed.weight");
  // In the short bucket with more padding than that has, and in the long one with less.
  for (const Whole<Index>& lengths : {Whole<Index>{{5}, {3, 0, 4, 1, 2}}, {{5}, {6, 2, 1, 5, 3}}}) {
    Whole<Index> words = integers({5, 6}, 11);
    Whole<double> embedded{{5, 8, 3}, std::vector<double>(120)};
    double loss = 0;
    for (Index i = 0; i < 30; ++i) {
      const Index length = lengths.values[i / 6];
      if (i % 6 >= length) words.values[i] = -(Index{1} << 40);
      for (Index f = 0; i % 6 < length && f < 3; ++f) {
        const double value = table.values[words.values[i] * 3 + f];
        embedded.values[(i / 6 * 8 + i % 6) * 3 + f] = value;
        loss += value / static_cast<double>(length);
      }
    }
    Whole<double> actual = room_for(model, "embed");
    Whole<Index> returned = integers({5}, 2);
    const Metrics metrics =
        model.evaluate({{{"words", words.share(1)}, {"time:lengths", lengths.share(0)}}},
                       {{"embed", actual.into()}, {"embed:lengths", returned.into()}});
    EXPECT_NEAR(metrics.at("loss"), loss, 1e-12);
    expect_near(actual, embedded);
    EXPECT_EQ(returned.values, lengths.values);
  }

  const Whole<Index> words = integers({5, 6}, 12);
  const auto with = [&](Index length) {
    const Whole<Index> lengths{{5}, Shape(5, length)};
    return refusal(
        [&] { model.step({{{"words", words.share(0)}, {"time:lengths", lengths.share(0)}}}); });
  };
  EXPECT_THAT(with(9), HasSubstr("outside the range 0 to 8"));
  EXPECT_THAT(with(7), HasSubstr("leave a gap"));
  EXPECT_THAT(with(6), HasSubstr("outside the range 0 to 10 of layer 'embed'"));
  EXPECT_THAT(refusal([&] { model.step({{{"words", words.share(0)}}}); }),
              HasSubstr("needs 'time:lengths'"));
}

}  // namespace
}  // namespace weft::api::test
