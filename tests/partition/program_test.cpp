#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "weft/autodiff/gradients.hpp"
#include "weft/base/error.hpp"
#include "weft/ir/order.hpp"
#include "weft/ops/emit.hpp"
#include "weft/ops/table.hpp"
#include "weft/partition/project.hpp"
#include "weft/partition/schedule.hpp"
#include "weft/partition/verify.hpp"
#include "weft/passes/fusion.hpp"
#include "weft/passes/memory.hpp"
#include "weft/sharding/pins.hpp"
#include "weft/sharding/placement.hpp"

namespace weft {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

// The gradient of sum(tanh(x w + b)) by w, with the rows of x on two ranks.
class SmallPlan : public testing::Test {
 protected:
  SmallPlan() {
    settings.mesh = {.axes = {{"dp", 2}}};
    settings.data = {"dp"};
    graph.layers = {{"all"}};
    Builder builder(graph, ops);
    builder.context.layer = 0;
    const Val x = ops::input(builder, "x", {64, 16}, DType::f32);
    const Val w = ops::state(builder, "w", ops::StateKind::parameter, {16, 32}, DType::f32, {});
    const Val b = ops::state(builder, "b", ops::StateKind::parameter, {32}, DType::f32, {});
    const Val loss = ops::sum(ops::apply(Fn::tanh, {ops::matmul(x, w, {}) + b}), {0, 1}, true);
    insert_pins(graph, settings, ops);
    graph.outputs = {{"dw", builder.name(gradients(loss, {w})[0], "dw").id}};
    const Topology topology = make_topology(settings, 2);
    place(graph, settings, topology);
    plan = distribute(graph, topology, complete(graph, settings, topology), settings, true);
    for (const int rank : {0, 1}) traces.push_back(trace_of(project(plan, rank)));
  }

  OpTable ops = ops::builtin_table();
  ParallelSettings settings;
  Graph graph;
  Plan plan;
  std::vector<Trace> traces;
};

TEST_F(SmallPlan, TheGraphHasATextForm) {
  EXPECT_THAT(to_string(graph), HasSubstr("forward  all%3: f32[64, 32] = matmul(x, w)"));
  EXPECT_THAT(to_string(graph), HasSubstr("backward dw: f32[16, 32] = matmul(x, all%"));
}

TEST_F(SmallPlan, FusionLeavesProductsAndOneMapForEachPass) {
  Program program = project(plan, 1);
  fuse(program, {});
  verify_program(program);
  std::vector<std::string> kernels;
  for (const Instruction& instruction : program.main) {
    if (instruction.kind == Instruction::Kind::call) kernels.push_back(instruction.call.kernel);
  }
  EXPECT_THAT(kernels, testing::ElementsAre("matmul", "map", "map", "matmul", "copy"));
  EXPECT_THAT(to_string(program), HasSubstr("input    x[32:64, 0:16]"));
  EXPECT_THAT(to_string(program), HasSubstr("group {0, 1}"));
}

TEST_F(SmallPlan, InPlaceReuseShrinksTheArena) {
  Program program = project(plan, 0);
  fuse(program, {});
  const Index activation = Index{32} * 32 * 4;
  EXPECT_LT(plan_memory(program, true).arena_bytes, plan_memory(program, false).arena_bytes);
  EXPECT_LE(plan_memory(program, true).arena_bytes, 2 * activation);
}

TEST_F(SmallPlan, TheVerifierAcceptsIt) {
  EXPECT_NO_THROW(verify_layouts(plan));
  EXPECT_NO_THROW(verify_communication(traces));
}

TEST_F(SmallPlan, TheVerifierFindsADroppedPartial) {
  for (Placed& placed : plan.placed) placed.layout.partial.clear();
  EXPECT_THAT([&] { verify_layouts(plan); }, ThrowsMessage<Error>(HasSubstr("dw drops a split")));
}

TEST_F(SmallPlan, TheVerifierFindsAReadBeforeTheWait) {
  Program program = project(plan, 0);
  std::erase_if(program.main,
                [](const Instruction& each) { return each.kind == Instruction::Kind::wait; });
  EXPECT_THAT([&] { verify_program(program); },
              ThrowsMessage<Error>(HasSubstr("before it is complete")));
}

TEST_F(SmallPlan, TheVerifierFindsRanksThatDisagree) {
  ++traces[1].events[0].collective.count;
  EXPECT_THAT([&] { verify_communication(traces); }, ThrowsMessage<Error>(HasSubstr("disagree")));
  traces[1].events.clear();
  EXPECT_THAT([&] { verify_communication(traces); },
              ThrowsMessage<Error>(HasSubstr("takes no part")));
}

TEST(Verifier, FindsCollectivesInDifferentOrders) {
  const auto reduction = [](int sequence) {
    return Collective{.group = {0, 1}, .sequence = sequence};
  };
  const auto in_turn = [&](int first, int second) {
    return Trace{{{true, reduction(first)},
                  {false, reduction(first)},
                  {true, reduction(second)},
                  {false, reduction(second)}}};
  };
  EXPECT_NO_THROW(verify_communication({in_turn(1, 2), in_turn(1, 2)}));
  EXPECT_THAT([&] { verify_communication({in_turn(1, 2), in_turn(2, 1)}); },
              ThrowsMessage<Error>(HasSubstr("out of order")));
}

// One letter and micro-batch for each task of a stage.
std::string tasks_of(int stage, PipelineSchedule schedule, const std::vector<int>& devices,
                     int micro_batches) {
  std::string text;
  for (const Task& task : play_schedule(schedule, devices, micro_batches, true)) {
    if (task.stage == stage)
      text += "FBW"[static_cast<int>(task.phase)] + std::to_string(task.micro_batch);
  }
  return text;
}

TEST(Schedule, OrdersTheTasksOfEachStage) {
  EXPECT_EQ(tasks_of(0, PipelineSchedule::gpipe, {0, 1}, 4), "F0F1F2F3B0B1B2B3");
  EXPECT_EQ(tasks_of(0, PipelineSchedule::one_f_one_b, {0, 1}, 4), "F0F1B0F2B1F3B2B3");
  EXPECT_EQ(tasks_of(1, PipelineSchedule::one_f_one_b, {0, 1}, 4), "F0B0F1B1F2B2F3B3");
}

TEST(Schedule, InterleavingAndLateWeightGradientsShrinkTheBubble) {
  // The share of the step in which a device is idle. A micro-batch takes 3 units on each stage.
  const auto bubble = [](PipelineSchedule schedule, const std::vector<int>& devices) {
    const Task last = play_schedule(schedule, devices, 16, true).back();
    const int end = last.start + (last.phase == Task::Phase::weights ? 1 : 2);
    return 1 - 16 * 3 * length(devices) / 4.0 / end;
  };
  const double plain = bubble(PipelineSchedule::one_f_one_b, count_to(4));
  EXPECT_NEAR(plain, 3.0 / 19, 1e-12);
  EXPECT_LT(bubble(PipelineSchedule::interleaved, {0, 1, 2, 3, 0, 1, 2, 3}), plain * 0.75);
  EXPECT_LT(bubble(PipelineSchedule::zero_bubble, count_to(4)), plain * 0.5);
}

}  // namespace
}  // namespace weft
