#include "weft/train/runner.hpp"

#include <utility>

#include "weft/base/error.hpp"
#include "weft/deck/deck.hpp"
#include "weft/runtime/session.hpp"
#include "weft/train/feed.hpp"

namespace weft::train {

Runner::Runner(const Deck& deck, Session& session, Request request, const io::Dataset& dataset,
               Lockstep& lockstep)
    : deck_(deck),
      session_(session),
      request_(std::move(request)),
      lockstep_(lockstep),
      loader_(dataset),
      flights_{{{Staging(length(request_.outputs))}, {Staging(length(request_.outputs))}}} {}

Runner::Key Runner::key_of(const io::Batch& batch) const {
  return {batch.rows, batch.padded, request_.training ? ramp_at(deck_, batch.step) : 0};
}

const Runner::Program& Runner::program(const io::Batch& batch) {
  const Key key = key_of(batch);
  if (!programs_.contains(key)) {
    lockstep_.watchdog().enter("compiling", Watchdog::Work::start_up);
    std::tie(request_.batch, request_.padded, request_.ramp) = key;
    Executable& executable = session_.program(request_);
    programs_[key] = {&executable, input_boxes(executable)};
  }
  return programs_.at(key);
}

void Runner::feed(Flight& flight, const Program& current, const io::Batch& batch,
                  const io::Batch& next, const std::vector<nn::StepScalar>& scalars) {
  const io::Loader::Buffers& buffers = loader_.fetch(batch, current.boxes);
  if (const auto known = programs_.find(key_of(next)); known != programs_.end())
    loader_.prefetch(next, known->second.boxes);
  const Upload put = [&](const Shard& input, const void* values) {
    flight.staging.put(input, values);
  };
  flight.staging.begin(*current.executable);
  feed_batch(*current.executable, deck_.inputs, buffers, put);
  feed_scalars(*current.executable, scalars, put);
  flight.staging.send();
}

void Runner::start(const io::Batch& batch, const io::Batch& next,
                   const std::vector<nn::StepScalar>& scalars) {
  require(in_flight() < length(flights_), "no more than two batches are in flight");
  const Program& current = program(batch);
  Flight& flight = flights_[started_++ % flights_.size()];
  flight.executable = current.executable;
  // The error is kept for this batch's turn, so that the step before it still gets logged.
  const bool attempted = lockstep_.attempt("reading data", [&] {
    try {
      feed(flight, current, batch, next, scalars);
    } catch (const std::exception&) {
      flight.error = std::current_exception();
    }
  });
  // The other ranks are in the step already. What it computes is never logged or saved.
  if (!attempted || flight.error) feed_zeros(*flight.executable);
  lockstep_.watchdog().enter("running a step", Watchdog::Work::collective);
  flight.executable->launch(batch.step);
  flight.staging.fetch(*flight.executable);
}

void Runner::discard() {
  while (in_flight() > 0) {
    Flight& flight = flights_[finished_++ % flights_.size()];
    flight.error = nullptr;
    flight.staging.shares(*flight.executable);
  }
}

const Timeline* Runner::timeline(const io::Batch& batch) const {
  return programs_.at(key_of(batch)).executable->timeline();
}

Outputs Runner::finish() {
  require(in_flight() > 0, "a batch is in flight");
  Flight& flight = flights_[finished_++ % flights_.size()];
  lockstep_.watchdog().enter("running a step", Watchdog::Work::collective);
  std::vector<double> shares = flight.staging.shares(*flight.executable);
  if (const std::exception_ptr error = std::exchange(flight.error, nullptr)) {
    lockstep_.attempt("reading data", [&] { std::rethrow_exception(error); });
  }
  const std::vector<double> values = lockstep_.agree(std::move(shares));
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
