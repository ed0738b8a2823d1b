// What each strategy does to a plan's traffic and memory.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "models.hpp"
#include "plan.hpp"

namespace weft::test {
namespace {

using testing::AllOf;
using testing::HasSubstr;

// An activation of a batch of 8 is 8 * 256 * 128 numbers of 4 bytes.
constexpr Index kActivation = Index{1} << 20;

Job gpt(int ranks, const std::string& parallel, int layers = 4, int batch = 8) {
  return {model("gpt"),
          ranks,
          parallel,
          {"vars={width: 128, heads: 4, hidden: 512, context: 256, vocabulary: 64, dropout: 0, "
           "layers: " +
               std::to_string(layers) + "}",
           "data.batch=" + std::to_string(batch), "train.precision=f32"}};
}

// Nearly all of its memory is weights, gradients and Adam's moments. On fewer samples, a single
// rank would store no gradients.
Job heavy(int zero_stage) {
  const std::string zero = "zero: {axis: dp, stage: " + std::to_string(zero_stage) + "}";
  return {make_deck(48, {{"x", "1024"}}, R"(
  - {block: layer, name: l, in: x, repeat: 16}
  - {op: mean, name: loss}
blocks:
  layer: [{op: linear, name: fc, features: 1024}, {op: tanh}])"),
          4,
          on_mesh("dp: 4", "", zero_stage > 0 ? zero : ""),
          {"train.precision=f32", "train.optimizer={kind: adam, lr: 1e-3}"}};
}

// Stages 1 and 2 differ only in the running sums of gradients, so this needs micro-batches.
TEST(Zero, EachStageHoldsLess) {
  const auto peak = [](int stage) {
    Job job = heavy(stage);
    job.overrides.emplace_back("parallel.micro_batches=2");
    return plan(job).peak_bytes;
  };
  for (const int stage : {1, 2, 3}) EXPECT_LT(peak(stage), peak(stage - 1)) << "stage " << stage;
}

TEST(Zero, StageThreeOnFourRanksHoldsAboutAThird) {
  Job alone = heavy(0);
  alone.ranks = 1;
  alone.parallel = "auto";
  EXPECT_LE(plan(heavy(3)).peak_bytes * 100, plan(alone).peak_bytes * 35);
}

TEST(Zero, ScattersGradientsAndGathersWeights) {
  const Plan two = plan(heavy(2));
  EXPECT_EQ(two.count({.value = "l.3.fc.weight:grad"}), 1);
  EXPECT_EQ(two.count({.kind = "reduce_scatter", .value = "l.3.fc.weight:grad"}), 1);
  EXPECT_EQ(volume(two.values.at("l.3.fc.weight").local_shape), 1024 * 1024);
  EXPECT_EQ(two.count({"all_gather", "forward"}), 0);

  const Plan three = plan(heavy(3));
  EXPECT_EQ(volume(three.values.at("l.3.fc.weight").local_shape), 1024 * 1024 / 4);
  EXPECT_EQ(three.count({"all_gather", "forward", {}, "l.3.fc.weight"}), 1);
  EXPECT_EQ(three.count({"all_gather", "backward", {}, "l.3.fc.weight"}), 1);
  EXPECT_EQ(three.count({"all_gather", "update"}), 0);
}

TEST(Zero, SmallGradientsAndUpdatesShareBuckets) {
  const auto with = [](const std::string& bucket) {
    return plan(
        gpt(2, on_mesh("dp: 2", "", "zero: {stage: 1}, gradients: {bucket: " + bucket + "}")));
  };
  const Plan alone = with("0");
  const Plan packed = with("1GiB");
  for (const char* kind : {"reduce_scatter", "all_gather"}) {
    EXPECT_GT(alone.count({kind}), 30);
    EXPECT_EQ(packed.count({kind}), 1);
  }
}

TEST(Accumulation, ReducesEachGradientOnce) {
  const Plan whole = plan(gpt(2, on_mesh("dp: 2")));
  const Plan pieces = plan(gpt(2, on_mesh("dp: 2", "", "micro_batches: 4")));
  for (const char* name : {"wte.weight:grad", "h.0.up.weight:grad", "ln_f.bias:grad"}) {
    EXPECT_EQ(pieces.count({.value = name}), 1) << name;
  }
  EXPECT_LE(pieces.bytes({}), whole.bytes({}) + 256);
  EXPECT_LT(pieces.peak_bytes, whole.peak_bytes / 2);
}

TEST(Buckets, HoldSmallGradientsTogetherUnlessTurnedOff) {
  const auto company = [](const std::string& more) {
    const Plan made = plan(gpt(2, on_mesh("dp: 2", "", more)));
    return length(made.find({.value = "h.1.up.bias:grad"}).at(0).values);
  };
  EXPECT_GT(company(""), company("gradients: {bucket: 4KiB}"));
  EXPECT_EQ(company("gradients: {bucket: 0}"), 1);
}

TEST(Passes, EachSwitchChangesTheProgram) {
  const auto program = [](const std::string& more) {
    const std::string text =
        plan_text({model("cnn"), 2, on_mesh("dp: 2", "", more), {"parallel.gradients.bucket=0"}});
    return text.substr(text.find("startup"));
  };
  const std::string usual = program("");
  EXPECT_TRUE(program("passes: {in_place: true}") == usual);
  for (const std::string pass :
       {"fuse_update", "fuse_bias_activation", "fuse_batch_norm_activation"}) {
    EXPECT_FALSE(program("passes: {" + pass + ": false}") == usual) << pass;
  }
  EXPECT_FALSE(program("gradients: {overlap: false}") == usual);
  EXPECT_GT(plan({model("cnn"), 1, on_mesh("dp: 1", "", "passes: {in_place: false}")}).peak_bytes,
            plan({model("cnn"), 1, on_mesh("dp: 1")}).peak_bytes);
}

TEST(SequenceSplit, TradesTheSequenceForHeadsInAttention) {
  const Plan made = plan(gpt(4, "{mesh: {sp: 4}, shard: {tokens: [_, sp], targets: [_, sp]}}", 1));
  EXPECT_EQ(made.values.at("h.0.ln1").layout, "[_, sp, _]");
  EXPECT_EQ(made.values.at("h.0.up").layout, "[_, sp, _]");
  for (const char* role : {"forward", "backward"}) {
    // A quarter each of the queries, keys, values and results.
    EXPECT_EQ(made.bytes({"all_to_all", role}), kActivation) << role;
    EXPECT_LT(made.bytes({"all_gather", role}), kActivation / 16) << role;
  }
}

TEST(SequenceSplit, OfTheNormsReplacesTheAllReducesOfABlock) {
  const std::string parallel = on_mesh("dp: 1, mp: 4", kSequencePins);
  const Plan one = plan(gpt(4, parallel, 1));
  const Plan two = plan(gpt(4, parallel, 2));
  const auto for_a_block = [&](const Wanted& wanted) {
    return two.bytes(wanted) - one.bytes(wanted);
  };
  EXPECT_EQ(two.values.at("h.1.ln2").local_shape, (Shape{8, 64, 128}));
  EXPECT_EQ(for_a_block({"all_reduce", "forward"}), 0);
  EXPECT_EQ(for_a_block({"reduce_scatter", "forward"}), 2 * kActivation);
  EXPECT_EQ(for_a_block({"all_gather", "forward"}), 2 * kActivation / 4);
  EXPECT_EQ(for_a_block({"reduce_scatter", "backward"}), 2 * kActivation);
  EXPECT_LT(for_a_block({"all_reduce", "backward"}), kActivation / 16);
}

TEST(SpatialSplit, SendsOnlyTheHalo) {
  const std::string deck = make_deck(2, {{"x", "3, 64, 64"}}, R"(
  - {op: conv, name: y, in: x, channels: 8, kernel: 5, padding: 2})");
  const Plan made = plan({deck, 4, "{mesh: {rows: 4}, shard: {x: [_, _, rows]}}"}, 1);
  EXPECT_EQ(made.values.at("y").local_shape, (Shape{2, 8, 16, 64}));
  EXPECT_EQ(made.count({"send"}) + made.count({"recv"}), made.count({}));
  EXPECT_EQ(made.bytes({"send"}), 2 * (2 * 3 * 2 * 64) * 4);
}

TEST(SpatialSplit, DividesTheMemoryOfAUNet) {
  const std::string deck = source_file("inputs/unet.yaml");
  const std::string strips = deck + source_file("inputs/layouts/unet_strips.yaml");
  const std::vector<std::string> large{"vars.side=512", "data.batch=1"};
  const Plan made = plan({strips, 4, "", large}, 1);
  EXPECT_LE(made.peak_bytes * 100, plan({deck, 1, "", large}).peak_bytes * 35);
  EXPECT_EQ(made.count({"all_gather"}) + made.count({"all_to_all"}), 0);
}

TEST(Recomputation, CutsTheMemoryOfADeepModelByThree) {
  const Index kept = plan(gpt(1, on_mesh("dp: 1"), 12)).peak_bytes;
  EXPECT_LE(3 * plan(gpt(1, on_mesh("dp: 1", "", "recompute: [h.*]"), 12)).peak_bytes, kept);
}

Index pipeline_peak(const std::string& schedule, int micro_batches) {
  const std::string parallel = "{mesh: {pp: 2}, pipeline: {axis: pp, schedule: " + schedule +
                               "}, micro_batches: " + std::to_string(micro_batches) + "}";
  return plan(gpt(2, parallel, 4, micro_batches)).peak_bytes;
}

TEST(Pipeline, MemoryGrowsWithTheMicroBatchesOnlyUnderGpipe) {
  EXPECT_GT(pipeline_peak("gpipe", 16), 2 * pipeline_peak("gpipe", 4));
  for (const char* schedule : {"1f1b", "interleaved", "zero_bubble"}) {
    // Only the inputs, which are there for the whole batch, grow.
    EXPECT_LE(pipeline_peak(schedule, 16) * 100, pipeline_peak(schedule, 8) * 105) << schedule;
  }
}

// The blocks whose gradients a rank reduces, on a mesh of pp x 2.
std::string blocks_of(const Job& job, int rank) {
  const Plan made = plan(job, rank);
  std::string blocks;
  for (const char digit : std::string("01234567")) {
    if (made.count({.value = std::string("h.") + digit + ".up.weight:grad"}) > 0) blocks += digit;
  }
  return blocks;
}

TEST(Pipeline, StagesStartAtTheCutsOrBalance) {
  const auto job = [](const std::string& pipeline) {
    const std::string more = "micro_batches: 2, pipeline: {axis: pp" + pipeline + "}";
    return gpt(4, on_mesh("pp: 2, dp: 2", "", more), 8);
  };
  EXPECT_EQ(blocks_of(job(", cuts: [h.2]"), 0), "01");
  EXPECT_EQ(blocks_of(job(", cuts: [h.2]"), 3), "234567");
  EXPECT_EQ(blocks_of(job(""), 0), "0123");
  EXPECT_EQ(blocks_of(job(", schedule: interleaved"), 0), "0145");
}

TEST(Pipeline, SendsEachActivationAndItsGradientOnce) {
  const Job job = gpt(2, "{mesh: {pp: 2}, pipeline: {axis: pp, cuts: [h.2]}, micro_batches: 4}");
  const Plan first = plan(job, 0);
  EXPECT_EQ(
      first.count({"send", "forward", {}, "h.1.out"}) + first.count({"send", "forward", {}, "h.1"}),
      4);
  // The rest is the tied embedding.
  EXPECT_LE(first.bytes({"send", "forward"}), kActivation + Index{64} * 128 * 4);
  EXPECT_LE(first.bytes({"recv", "backward"}), kActivation + Index{64} * 128 * 4);
}

TEST(Refusal, OfMicroBatchesWhereTheLossIsNoSumOverThem) {
  const auto with = [](const std::string& ending) {
    const std::string deck = make_deck(6, {{"x", "3"}, {"y", "2"}},
                                       "\n  - {op: linear, name: fc, in: x, features: 2}" + ending);
    return refusal({deck, 1, "{mesh: {dp: 1}, micro_batches: 2}"});
  };
  EXPECT_THAT(with(R"(
  - {op: mse, name: squares, in: [fc, y]}
  - {op: sqrt, name: loss})"),
              AllOf(HasSubstr("micro"), HasSubstr("loss")));
  EXPECT_THAT(with(R"(
  - {op: softmax, name: across, dim: 0}
  - {op: mse, name: loss, in: [across, y]})"),
              AllOf(HasSubstr("micro"), HasSubstr("across")));
  EXPECT_EQ(with(R"(
  - {op: mse, name: squares, in: [fc, y]}
  - {op: mul, name: loss, in: [squares, 3]})"),
            "accepted");
}

TEST(Refusal, SuggestsOnlyLayersAndBlocksWhereThoseAreWanted) {
  const auto with = [](const std::string& name) {
    return refusal({model("gpt"), 1, "{recompute: [" + name + "]}"});
  };
  EXPECT_THAT(with("h.0.attn.q"), HasSubstr("did you mean 'h.0.attn'?"));
  EXPECT_THAT(with("g.0"), HasSubstr("did you mean 'h.0'?"));
  EXPECT_THAT(with("tokens"), testing::EndsWith("matches no layer or block"));
}

TEST(Summary, NamesAnAxisThatSplitsNothing) {
  const std::string deck = make_deck(4, {{"x", "3"}}, R"(
  - {op: linear, name: fc, in: x, features: 2}
  - {op: reshard, to: [_, seq]})");
  const auto with = [&](const std::string& parallel) { return plan_text({deck, 2, parallel}); };
  EXPECT_THAT(with("{mesh: {a: 2}}"), HasSubstr("axis 'a' splits nothing"));
  for (const char* parallel :
       {"{mesh: {a: 2, b: 1}, data: a}", "{mesh: {a: 2}, shard: {fc.weight: [a]}}",
        "{mesh: {a: 2}, operands: {fc: [[a]]}}", "{mesh: {a: 2}, pipeline: {axis: a}}",
        "{mesh: {a: 2}, zero: {axis: a, stage: 3}}", "{mesh: {seq: 2}}"}) {
    EXPECT_THAT(with(parallel), testing::Not(HasSubstr("splits nothing"))) << parallel;
  }
}

TEST(Summary, SaysThatZeroHasNoEffectOnlyIfNoMeshSpreadsAlongItsAxis) {
  const std::string deck = make_deck(4, {{"x", "3"}}, R"(
  - {op: linear, name: first, in: x, features: 8}
  - {op: linear, name: second, features: 8}
  - {op: mean, name: loss})");
  const auto with = [&](const std::string& axes) {
    return plan_text({deck, 3,
                      "{meshes: {a: {ranks: [0], axes: {dp: 1}}, b: {ranks: [1, 2], axes: " + axes +
                          "}}, place: {first: a, second: b}, zero: {axis: dp, stage: 3}}"});
  };
  EXPECT_THAT(with("{dp: 1, mp: 2}"), HasSubstr("zero has no effect"));
  EXPECT_THAT(with("{dp: 2}"), testing::Not(HasSubstr("zero has no effect")));
}

TEST(Summary, SaysThatMicroBatchesChangeABatchNorm) {
  const auto with = [](const char* name, const char* parallel) {
    return plan_text({model(name), 1, parallel});
  };
  const auto warning = HasSubstr("micro_batches changes the result");
  EXPECT_THAT(with("cnn", "{micro_batches: 2}"), warning);
  EXPECT_THAT(with("cnn", "auto"), testing::Not(warning));
  EXPECT_THAT(with("gpt", "{micro_batches: 2}"), testing::Not(warning));
}

TEST(Refusal, OfSettingsThatConflict) {
  const auto with = [](const std::string& parallel) {
    return refusal({model("gpt"), 4, parallel});
  };
  const auto staged = [&](const std::string& pipeline) {
    return with(on_mesh("pp: 2, dp: 2", "", "pipeline: {" + pipeline + "}"));
  };
  EXPECT_THAT(with("{mesh: {x: 4}, gradient_scale: sum}"), HasSubstr("data"));
  EXPECT_THAT(with("{mesh: {x: 4}, meshes: {side: {ranks: [0, 3], axes: {x: 2}}}, data: x, "
                   "gradient_scale: sum}"),
              HasSubstr("is 2 in one mesh and 4 in another"));
  EXPECT_THAT(with("{mesh: {x: 4}, zero: {axis: y, stage: 1}}"), HasSubstr("'y'"));
  EXPECT_THAT(staged("axis: dp"), HasSubstr("data axis"));
  EXPECT_THAT(staged("axis: pp, cuts: [h.0, h.1]"), HasSubstr("cut"));
  EXPECT_THAT(staged("axis: pp, schedule: gpipe, chunks: 2"), HasSubstr("chunks"));
}

}  // namespace
}  // namespace weft::test
