// The sections other than the model.
#include <cmath>

#include "deck/decks.hpp"

namespace weft::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pointwise;

Deck with(const Strings& overrides) { return parse(kClassifier, overrides); }

TEST(Sections, AModelAloneIsForwardOnlyWithBatchOne) {
  const Deck deck = parse("model: [{op: param, shape: [2]}]\ntrain:\nparallel: auto\n");
  EXPECT_FALSE(deck.train.present);
  EXPECT_EQ(deck.data.batch, 1);
  EXPECT_EQ(to_yaml(deck.parallel), "parallel: auto\n");
}

TEST(Data, ListsSourcesInTheOrderOfTheInputs) {
  const Deck deck =
      with({"data.test={y: {random: 3}, x: {file: /t.bin, window: 5, stride: 2, "
            "offset: 1, element: u16, scale: 1 / 4, shift: -1, range: [0.5, 0.75]}}"});
  const SourceSpec& x = deck.data.test.at(0);
  EXPECT_EQ(x.input + x.file, "x/t.bin");
  EXPECT_THAT((Shape{x.window, x.stride, x.offset, x.element_bytes}), ElementsAre(5, 2, 1, 2));
  EXPECT_THAT((std::vector{x.scale, x.shift, x.range_begin, x.range_end}),
              ElementsAre(0.25, -1, 0.5, 0.75));
  EXPECT_EQ(deck.data.test.at(1).kind, SourceSpec::Kind::random_integer);
  EXPECT_EQ(deck.data.test.at(1).random_limit, 3);
  EXPECT_EQ(deck.data.train.at(0).kind, SourceSpec::Kind::random_normal);
}

TEST(Data, RefusesSlips) {
  expect_overrides_refused({
      {"inputs.x.shape=[4, 5]", "starts with 'batch'"},
      {"inputs.x.dtype=f16", "must be f32, f64, bf16, i32 or i64"},
      {"data.batch=null", "data needs 'batch'"},
      {"data.test.y=null", "data.test has no source for input 'y'"},
      {"data.train.xx={random: 2}", "unknown input 'xx' in data.train; did you mean 'x'?"},
      {"data.train.x={scale: 2}", "needs 'file' or 'random'"},
      {"data.train.x.file=a.npy", "does not go with 'random'"},
      {"data.train.x.random=gamma", "must be 'normal', 'uniform' or an integer"},
      {"data.test.x.offset=1", "needs 'window'"},
      {"data.test.x.range=[0.9, 0.1]", "two rising fractions"},
      {"data.test.x.range=[0, 90]", "must be at most 1"},
  });
}

TEST(Train, OptimizersHavePyTorchsDefaults) {
  const auto defaults = [](const std::string& kind) {
    const nn::OptimizerSettings o = with({"train.optimizer=" + kind}).train.optimizer;
    return std::vector{o.lr, o.weight_decay, o.eps};
  };
  EXPECT_THAT(defaults("sgd"), ElementsAre(1e-3, 0, testing::_));
  EXPECT_THAT(defaults("adam"), ElementsAre(1e-3, 0, 1e-8));
  EXPECT_THAT(defaults("adamw"), ElementsAre(1e-3, 0.01, 1e-8));
  EXPECT_THAT(defaults("adagrad"), ElementsAre(0.01, 0, 1e-10));
}

TEST(Train, TheLastMatchingPatternSetsEachKey) {
  const Deck deck =
      with({"train.optimizer.weight_decay=0.5",
            "train.params={'**': {lr_scale: 2, frozen: true}, head.*: {frozen: false},"
            " '*.bias': {weight_decay: 0}}"});
  const std::vector<nn::Trainable> trained =
      nn::trainable_parameters(graph_of(deck), deck.train.optimizer);
  EXPECT_THAT(trained, ElementsAre(testing::FieldsAre(testing::_, "head.weight", 2, 0.5),
                                   testing::FieldsAre(testing::_, "head.bias", 2, 0)));
}

TEST(Train, InitTakesAPathOrAMap) {
  const InitSettings init =
      with({"train.init=/w.h5", "train.init.strict=false", "train.init.skip=[head.*]"}).train.init;
  EXPECT_EQ(init.file, "/w.h5");
  EXPECT_FALSE(init.strict);
  EXPECT_THAT(init.skip, ElementsAre("head.*"));
}

TEST(Train, RefusesSlips) {
  expect_overrides_refused({
      {"train.steps=null", "train needs 'steps' or 'epochs'"},
      {"train={epochs: 1}", "an epoch never ends"},
      {"train.loss=los", "did you mean 'loss'?"},
      {"train.loss=head", "must be a single number, but has shape [4, 3]"},
      {"train.metrics=[hit]", "did you mean 'hits'?"},
      {"train.metrics=[lr]", "which the log uses itself"},
      {"train.optimizer.kind=adamm", "did you mean 'adam'?"},
      {"train.optimizer={kind: adam, momentum: 0.9}", "unknown key 'momentum'"},
      {"train.optimizer={kind: adam, betas: [0.9, 1]}", "must be less than 1"},
      {"train.optimizer.nesterov=true", "needs a momentum"},
      {"train.params.up.frozen=true", "matches no parameter; did you mean 'up.**'?"},
      {"train.schedule=exponential", "needs 'gamma'"},
      {"train.schedule={kind: piecewise, boundaries: [5, 2]}", "must rise"},
      {"train.schedule={kind: piecewise, boundaries: [2], values: [1]}", "must have 2 rates"},
  });
  EXPECT_THAT(refusal(kClassifier, {"train.optimizer.lr=3",
                                    "train.schedule={kind: piecewise, "
                                    "boundaries: [2], values: [1, 2]}"}),
              HasSubstr("the optimizer's 'lr' is 3"));
}

TEST(Schedules, GiveTheRateOfEachStep) {
  const double root = std::sqrt(0.5);
  const std::vector<std::pair<std::string, std::vector<double>>> cases{
      {"{warmup: 4}", {0.25, 0.5, 0.75, 1, 1}},
      {"{kind: cosine, warmup: 2}", {0.5, 1, 1, 0.75, 0.25}},
      {"{kind: cosine, steps: 2, min_lr: 0.2}", {1, 0.6, 0.2, 0.2, 0.2}},
      {"{kind: cosine, warmup: 10}", {0.1, 0.2, 0.3, 0.4, 0.5}},
      {"{kind: exponential, gamma: 0.5, every: 2}", {1, root, 0.5, root / 2, 0.25}},
      {"{kind: exponential, gamma: 0.5, every: 2, staircase: true}", {1, 1, 0.5, 0.5, 0.25}},
      {"{kind: exponential, gamma: 0.5, warmup: 2}", {0.5, 1, 1, 0.5, 0.25}},
      {"{kind: piecewise, boundaries: [1, 3]}", {1, 0.1, 0.1, 0.01, 0.01}},
      {"{kind: piecewise, boundaries: [3], values: [1, 7], warmup: 2}", {0.5, 1, 1, 7, 7}}};
  for (const auto& [schedule, expected] : cases) {
    const TrainSettings train = with({"train.optimizer.lr=1", "train.schedule=" + schedule}).train;
    std::vector<double> rates(5);
    for (int i = 0; i < 5; ++i)
      rates[i] = nn::learning_rate(train.optimizer, train.schedule, i + 1, 5);
    EXPECT_THAT(rates, Pointwise(DoubleNear(1e-15), expected)) << schedule;
  }
}

TEST(Output, ReadsTimesAsPeopleAndSlurmWriteThem) {
  const std::vector<std::pair<std::string, double>> cases{
      {"90", 90},     {"1.5s", 1.5},      {"30m", 1800},         {"1h30m", 5400}, {"2 d", 172800},
      {"10:30", 630}, {"01:30:08", 5408}, {"1-02:00:01", 93601}, {"never", 0},    {"2 * 60", 120}};
  for (const auto& [text, seconds] : cases) {
    EXPECT_EQ(with({"output.time_limit=" + text}).output.time_limit_seconds, seconds) << text;
  }
}

TEST(Output, CheckpointsByStepsByTimeOrNever) {
  const auto interval = [](const std::string& text) {
    const OutputSettings output = with({"output.checkpoint_every=" + text}).output;
    return std::tuple(output.checkpoints, output.checkpoint_steps, output.checkpoint_seconds);
  };
  EXPECT_EQ(interval("1e3"), std::tuple(true, 1000, 0));
  EXPECT_EQ(interval("2m"), std::tuple(true, 0, 120));
  EXPECT_EQ(interval("never"), std::tuple(false, 0, 0));
}

TEST(Output, TheBestAccuracyIsTheLargest) {
  EXPECT_TRUE(with({"output.keep_best=hits"}).output.best_is_largest);
  EXPECT_FALSE(with({"output.keep_best=loss"}).output.best_is_largest);
  EXPECT_FALSE(with({"output.keep_best={metric: hits, mode: min}"}).output.best_is_largest);
}

TEST(Output, RefusesSlips) {
  expect_overrides_refused({
      {"output.time_limit=soon", "must be a time such as"},
      {"output.time_limit=1h30", "must be a time such as"},
      {"output.stall_limit=1:2:3:4", "must be a time such as"},
      {"output.checkpoint_every=0", "must be at least 1"},
      {"output.profile=often", "'profile' in output"},
      {"output.profile={warmup: 2}", "did you mean 'warm_up'?"},
      {"output.profile={trace: -1}", "must be at least 0"},
      {"output.keep=0", "must be at least 1"},
      {"output.keep_best=hit", "did you mean 'hits'?"},
  });
  EXPECT_THAT(refusal(kClassifier, {"output.keep_best=hits", "data.test=null"}),
              HasSubstr("needs data.test"));
}

constexpr const char* kParallel = R"(parallel:
  mesh: {pp: 2, dp: rest, mp: 4}
  meshes:
    side: {ranks: [3, 0], axes: {x: 2}}
  data: dp
  shard: {"**.weight": [[dp, mp], _], up: {mesh: side, layout: [x]}}
  operands: {head: [[_, _], []]}
  place: {head: side}
  zero: {axis: dp, stage: 2}
  pipeline: {axis: pp, schedule: interleaved, cuts: [head], chunks: 3}
  micro_batches: 8
  recompute: [h.*]
  gradient_scale: sum
  gradients: {bucket: 1024, hierarchical: true, communicators: 2}
  ranks_per_node: 4
  passes: {fuse_update: false, in_place: false}
)";

TEST(Parallel, ReadsEveryKey) {
  const ParallelSettings parallel = parse(std::string(kClassifier) + kParallel).parallel;
  EXPECT_EQ(parallel.mesh->axes.at(1).size, MeshSpec::kRest);
  EXPECT_THAT(parallel.meshes.at(0).ranks, ElementsAre(3, 0));
  EXPECT_EQ(parallel.shard.at(0).pin.dims, (DimAxes{Strings{"dp", "mp"}, Strings{}}));
  EXPECT_EQ(parallel.shard.at(1).pin.mesh, "side");
  EXPECT_EQ(parallel.shard.at(1).pin.where, "d.yaml:23:39");
  EXPECT_EQ(parallel.pipeline->schedule, PipelineSchedule::interleaved);
  EXPECT_TRUE(parallel.sum_gradients);
  EXPECT_FALSE(parallel.passes.in_place);
  EXPECT_TRUE(parallel.passes.fuse_bias_activation);
  EXPECT_EQ(with({"parallel.gradients.bucket=1.5MiB"}).parallel.bucket_bytes, 3 << 19);
  EXPECT_EQ(with({"parallel.gradients.bucket=25 MB"}).parallel.bucket_bytes, 25'000'000);
}

TEST(Parallel, IsWrittenAsItWasRead) {
  for (const char* text :
       {kParallel,
        "parallel:\n  pipeline: {meshes: [a, b], schedule: 1f1b}\n  gradient_scale: 0.1\n"
        "  gradients: {bucket: 0, overlap: false}\n"}) {
    EXPECT_EQ(to_yaml(parse(std::string(kClassifier) + text).parallel), text);
  }
}

TEST(Parallel, RefusesConflictsAndWhatIsNotSupported) {
  expect_overrides_refused({
      {"parallel=data", "must be 'auto' or a map"},
      {"parallel.mesh={a: rest, b: rest}", "only one axis"},
      {"parallel.mesh={a: 0}", "must be at least 1"},
      {"parallel.meshes.a={ranks: [1, 1], axes: {x: 2}}", "has rank 1 twice"},
      {"parallel.meshes.a={ranks: [0, 1]}", "needs 'axes'"},
      {"parallel.shard.up=[mp, mp]", "uses axis 'mp' twice"},
      {"parallel.shard.up=mp", "must be a layout"},
      {"parallel.zero.stage=4", "must be at most 3"},
      {"parallel.pipeline={axis: pp, chunks: 2}", "needs 'schedule: interleaved'"},
      {"parallel.pipeline={axis: pp, meshes: [a]}", "does not go with 'axis'"},
      {"parallel.pipeline={cuts: [head]}", "needs 'axis' or 'meshes'"},
      {"parallel.pipeline={schedule: gpipe}", "needs 'axis', 'meshes' or parallel.place"},
      {"parallel={data: a, pipeline: {axis: a}}", "is also the data axis"},
      {"parallel.gradient_scale=sum", "needs a stated 'data' axis"},
      {"parallel.gradients={overlap: false, communicators: 2}", "conflicts with 'overlap: false'"},
      {"parallel.gradients.bucket=big", "must be a size"},
      {"parallel.memory=plenty", "must be a size"},
      {"parallel.memory=0", "must be more than 0"},
      {"parallel.servers={mode: async}", "ranks"},
  });
}

}  // namespace
}  // namespace weft::test
