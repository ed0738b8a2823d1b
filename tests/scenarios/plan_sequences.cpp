// What the plans of sparse tables and control flow hold.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "scenarios/models.hpp"
#include "scenarios/plan.hpp"

namespace weft::test {
namespace {

using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

TEST(SparsePlans, MoveAndHoldNothingThatGrowsWithTheTable) {
  const std::string deck = source_file("bench/decks/sparse.yaml");
  for (const std::string pins : {"", "table.weight: [dp]"}) {
    const auto with_rows = [&](const char* rows) {
      return plan({deck,
                   4,
                   on_mesh("dp: 4", pins, "zero: {axis: dp, stage: 1}"),
                   {"train.optimizer=adam", rows}});
    };
    const Plan small = with_rows("vars.rows=1e5");
    const Plan large = with_rows("vars.rows=1e7");
    EXPECT_EQ(large.bytes({}), small.bytes({})) << pins;
    const Index table = Index{9'900'000} * 32 * 4 / (pins.empty() ? 1 : 4);
    EXPECT_EQ(large.peak_bytes - small.peak_bytes, 3 * table) << "the table and its two moments";
  }
}

TEST(SparsePlans, TheSearchSpreadsATableThatDoesNotFit) {
  const Plan made = plan({source_file("bench/decks/sparse.yaml"),
                          4,
                          "{search: true, memory: 500MiB}",
                          {"vars.rows=1e7"}});
  EXPECT_EQ(volume(made.values.at("table.weight").local_shape), Index{10'000'000} * 32 / 4);
  EXPECT_LT(made.bytes({}), Index{20} << 20);
}

TEST(RegionPlans, OneConditionIsAgreedAndGuardsCollectives) {
  const std::string text =
      plan_text({model("control"), 2, "{mesh: {mp: 2}, shard: {outer.mix.weight: [_, mp]}}"});
  EXPECT_THAT(text, ContainsRegex("outer.0._active[^\n]* all_reduce "));
  EXPECT_THAT(text, ContainsRegex("outer.1.mix[^\n]* all_reduce [^\n]* if outer.1._active"));
}

TEST(RegionPlans, DataParallelBranchesWorkOnPackedRowsAndAddNoCollective) {
  const Job job{source_file("inputs/branches.yaml"), 2, on_mesh("dp: 2")};
  const std::string text = plan_text(job);
  EXPECT_THAT(
      text,
      ContainsRegex("routed.then.first[^\n]*'packed[^\n]* matmul[^\n]* on routed.then._active"));
  EXPECT_THAT(text, Not(HasSubstr(" if ")));
  for (const PlannedCollective& collective : plan(job).collectives)
    EXPECT_THAT(collective.values, testing::Each(Not(HasSubstr("_active"))));
}

}  // namespace
}  // namespace weft::test
