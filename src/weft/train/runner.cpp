#include "weft/train/runner.hpp"

#include "weft/deck/deck.hpp"
#include "weft/runtime/session.hpp"
#include "weft/train/feed.hpp"

namespace weft::train {
namespace {

// The watchdog outlives the session, and must let go of it on every way out.
class Following {
 public:
  Following(Watchdog& watchdog, const Activity& activity) : watchdog_(watchdog) {
    watchdog_.enter("running a step", Watchdog::Work::collective);
    watchdog_.follow(&activity);
  }
  Following(const Following&) = delete;
  Following& operator=(const Following&) = delete;
  ~Following() { watchdog_.follow(nullptr); }

 private:
  Watchdog& watchdog_;
};

}  // namespace

Runner::Runner(const Deck& deck, Session& session, Request request, const io::Dataset& dataset,
               Lockstep& lockstep)
    : deck_(deck),
      session_(session),
      request_(std::move(request)),
      lockstep_(lockstep),
      loader_(dataset) {}

const Runner::Program& Runner::program(Index rows) {
  if (!programs_.contains(rows)) {
    lockstep_.watchdog().enter("compiling", Watchdog::Work::start_up);
    request_.batch = rows;
    Executable& executable = session_.program(request_);
    programs_[rows] = {&executable, input_boxes(executable)};
  }
  return programs_.at(rows);
}

Outputs Runner::run(const io::Batch& batch, const io::Batch& next,
                    const std::vector<nn::StepScalar>& scalars) {
  const Program& current = program(batch.rows);
  Executable& executable = *current.executable;
  const bool fed = lockstep_.attempt("reading data", [&] {
    const io::Loader::Buffers& buffers = loader_.fetch(batch, current.boxes);
    if (programs_.contains(next.rows)) loader_.prefetch(next, programs_.at(next.rows).boxes);
    feed_batch(executable, deck_.inputs, buffers);
  });
  // The other ranks are in the step already. What it computes is never logged or saved.
  if (!fed) feed_zeros(executable);
  feed_scalars(executable, scalars);
  {
    const Following following(lockstep_.watchdog(), session_.activity());
    executable.run(batch.step);
  }
  const std::vector<double> values = lockstep_.agree(output_shares(executable));
  Outputs outputs;
  for (int i = 0; i < length(values); ++i) outputs[request_.outputs[i]] = values[i];
  return outputs;
}

std::vector<Measure> measures(const Deck& deck, const Outputs& outputs) {
  std::vector<Measure> all{{"loss", outputs.at(deck.train.loss)}};
  for (const std::string& metric : deck.train.metrics) all.push_back({metric, outputs.at(metric)});
  return all;
}

}  // namespace weft::train
