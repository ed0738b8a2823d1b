// Kills a run at random moments and resumes it on random rank counts. No complete checkpoint may
// be lost, and the run must end on the curve of an unbroken one.
//
// usage: kill_and_resume [KILLS [SEED]]

#include <chrono>
#include <csignal>
#include <iostream>
#include <random>
#include <thread>

#include "cli/workspace.hpp"

namespace weft::test {
namespace {

constexpr int kMostRanks = 4;
constexpr double kRounding = 1e-9;

// Frequent saves put many of the kills inside one. The schedule does not depend on the run's end.
Words settings(int steps) {
  return {"train.precision=f64",
          "train.optimizer.lr=0.002",
          "train.schedule.steps=5000",
          "train.eval_every=7",
          "output.keep_best=loss",
          "output.checkpoint_every=3",
          "train.steps=" + std::to_string(steps)};
}

void expect(bool holds, const std::string& complaint) {
  if (!holds) throw std::runtime_error(complaint);
}

int newest_checkpoint(const Workspace& space) {
  int step = 0;
  for (const std::string& name : space.files()) {
    if (name.ends_with(".h5")) step = std::stoi(name.substr(name.find('-') + 1));
  }
  return step;
}

class Executioner {
 public:
  Executioner(const Workspace& space, unsigned seed) : space_(space), random_(seed) {}

  void kill_one_job() {
    const int saved = newest_checkpoint(space_);
    const int ranks = draw(1, kMostRanks);
    Words overrides = settings(1000000);
    if (draw(0, 1) == 1) {
      overrides.emplace_back("parallel={mesh: {mp: rest}, shard: {up.weight: [mp]}}");
    }
    Process job(space_.command(ranks, overrides));
    const bool while_starting = draw(0, 4) == 0;
    // However slow the machine, most jobs move the run on.
    const int saves = while_starting ? 0 : draw(1, 3);
    job.wait_until([&] { return occurrences(job.out(), "saved run/checkpoints/") >= saves; });
    std::this_thread::sleep_for(
        std::chrono::microseconds(draw(0, while_starting ? 400000 : 40000)));
    expect(job.running(), "the job ended by itself\n" + job.err());
    if (!while_starting && draw(0, 1) == 1) {
      job.signal_rank(draw(0, ranks - 1), SIGKILL);
      job.wait();
    }
    job.kill();

    const std::string log = job.out() + job.err();
    expect(occurrences(log, "damaged") == 0, "a checkpoint was damaged\n" + log);
    expect(newest_checkpoint(space_) >= saved, "a checkpoint was lost\n" + log);
    if (saved > 0 && occurrences(log, "  loss ") > 0) {
      expect(occurrences(log, "resuming from run/checkpoints/" + step_file(saved)) == 1,
             "the job did not resume from the newest checkpoint\n" + log);
    }
    interrupted_saves_ += occurrences(log, "an interrupted save");
  }

  int interrupted_saves() const { return interrupted_saves_; }

 private:
  int draw(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  const Workspace& space_;
  std::mt19937 random_;
  int interrupted_saves_ = 0;
};

void kill_and_resume(int kills, unsigned seed) {
  const Workspace space;
  Executioner executioner(space, seed);
  for (int kill = 0; kill < kills; ++kill) executioner.kill_one_job();

  const int steps = newest_checkpoint(space) + 10;
  const CommandResult last = space.train(2, settings(steps));
  expect(last.status == 0, last.err);
  const std::vector<double> broken = space.history();

  space.remove_run();
  Words overrides = settings(steps);
  overrides.emplace_back("output.checkpoint_every=never");
  const CommandResult unbroken = space.train(1, overrides);
  expect(unbroken.status == 0, unbroken.err);

  const double difference = distance(broken, space.history());
  std::cout << kills << " kills, " << executioner.interrupted_saves() << " of them inside a save; "
            << steps << " steps; no checkpoint lost; largest relative difference from the "
            << "unbroken run " << difference << "\n";
  expect(difference < kRounding, "the curves differ");
}

}  // namespace
}  // namespace weft::test

int main(int argc, char** argv) {
  try {
    weft::test::kill_and_resume(argc > 1 ? std::stoi(argv[1]) : 200,
                                argc > 2 ? std::stoi(argv[2]) : 1);
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
