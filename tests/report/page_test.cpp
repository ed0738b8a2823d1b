#include "cli/expect.hpp"

namespace weft::test {
namespace {

std::string line(int step, const std::string& rest) {
  return R"({"step": )" + std::to_string(step) + R"(, "split": "train", )" + rest + "}\n";
}

void expect_sound(const std::string& page, const Words& parts) {
  for (const char* never : {"<script", "http", "nan,", "nan\"", "inf,", "inf\"", "nan ", "inf "})
    EXPECT_EQ(occurrences(page, never), 0) << never;
  for (const std::string& part : parts) EXPECT_GT(occurrences(page, part), 0) << part;
}

TEST(Report, DrawsARunAndOverlaysSeveral) {
  const Workspace space;
  ASSERT_TRUE(
      ends(space.train(2, {"parallel={mesh: {dp: rest}, data: dp}", "output.profile=true"}), 0));
  const CommandResult result = space.weft({"report", "run"});
  ASSERT_TRUE(ends(result, 0, {"wrote run/report.html"}));
  EXPECT_EQ(result.err, "");
  expect_sound(space.read("run/report.html"),
               {"<figcaption>loss", "<figcaption>accuracy", "<figcaption>learning rate",
                "<figcaption>steps a second", "<th>Test accuracy", "rank 1 on node 0: dp 1",
                "<code>logits</code>", "The mean of 11 profiled steps", "Costliest on rank"});

  space.write("other/metrics.jsonl", line(1, R"("loss": 2.5, "seconds": 0.25)"));
  ASSERT_TRUE(ends(space.weft({"report", "run", "other/"}), 0, {"other: The plan is not drawn"}));
  expect_sound(
      space.read("report.html"),
      {"<h1>2 runs", "run, test: ", "other, train: 2.5 at step 1", "other, train: 4 at step 1"});

  space.write("run/profile.json", space.read("run/profile.json").substr(0, 300));
  EXPECT_TRUE(
      ends(space.weft({"report", "run"}), 0, {"profile.json: it is damaged or unfinished"}));
}

TEST(Report, KeepsNamesAsTextAndSaysWhatIsWrong) {
  const Workspace space;
  space.write("<script>/metrics.jsonl",
              line(1, R"("loss": 1e308, "<script>": 0, "lr": 0, "seconds": 0)") + "junk\n" +
                  line(2, R"("loss": -1e308, "tiny": 5e-324)") +
                  line(3, R"("loss": null, "void": null)") + R"({"step": 4, "spl)");
  space.write("<script>/plan.yaml", "</pre><script>");
  ASSERT_TRUE(ends(space.weft({"report", "<script>", "--to", "a.html"}), 0,
                   {"is unfinished", "1 damaged line of metrics.jsonl, from line 2",
                    "'loss' is not finite at step 3", "does not give the number of ranks"}));
  expect_sound(space.read("a.html"), {"<figcaption>&#60;script&#62;", "train: not finite"});

  space.write("new/metrics.jsonl", "");
  EXPECT_TRUE(ends(space.weft({"report", "new"}), 0, {"No step has been logged yet"}));
}

TEST(Report, StaysSmallAndKeepsASpikeOfALongRun) {
  const Workspace space;
  std::string lines;
  for (int step = 1; step <= 50'000; ++step)
    lines += line(step, step == 777 ? R"("loss": 80)" : R"("loss": 2)");
  space.write("run/metrics.jsonl", lines);
  ASSERT_TRUE(ends(space.weft({"report", "run"}), 0));
  EXPECT_LT(space.read("run/report.html").size(), 20'000U);
  expect_sound(space.read("run/report.html"), {">80</text>", ">50000</text>"});
}

TEST(Report, RefusesWhatIsNoRun) {
  const Workspace space;
  EXPECT_TRUE(ends(space.weft({"report", "run"}), 2, {"run: no such run directory"}));
  EXPECT_TRUE(
      ends(space.weft({"report", "."}), 2, {"metrics.jsonl: cannot read it: No such file"}));
  space.write("run/metrics.jsonl", "step,loss\n1,2\n");
  EXPECT_TRUE(ends(space.weft({"report", "run"}), 2, {"no line is a JSON object"}));
  space.write("run/metrics.jsonl", line(1, R"("loss": 1)"));
  EXPECT_TRUE(
      ends(space.weft({"report", "run", "--to", "run/metrics.jsonl"}), 2, {"must end in .html"}));
  EXPECT_TRUE(ends(space.weft({"report", "run", "--to", "no/a.html"}), 2, {"does not exist"}));
}

}  // namespace
}  // namespace weft::test
