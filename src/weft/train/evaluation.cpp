#include "weft/train/evaluation.hpp"

#include "weft/base/error.hpp"
#include "weft/comm/world.hpp"
#include "weft/deck/deck.hpp"
#include "weft/runtime/session.hpp"
#include "weft/train/data.hpp"
#include "weft/train/run_directory.hpp"
#include "weft/train/same_input.hpp"
#include "weft/train/state.hpp"
#include "weft/train/stored_model.hpp"

namespace weft::train {
namespace {

// A batch's value is a mean over its targets where the model counts them, and else over its rows.
class WeightedMeans {
 public:
  void add(const Outputs& outputs, Index rows) {
    for (const auto& [name, value] : outputs) {
      const auto count = outputs.find(name + ":count");
      const double weight = count == outputs.end() ? static_cast<double>(rows) : count->second;
      sums_[name] += weight == 0 ? 0 : weight * value;
      weights_[name] += weight;
    }
  }

  Outputs means() const {
    Outputs means = sums_;
    for (auto& [name, value] : means) value /= weights_.at(name);
    return means;
  }

 private:
  Outputs sums_;
  Outputs weights_;
};

}  // namespace

Evaluation::Evaluation(const Deck& deck, const OpTable& ops, Session& session,
                       const io::Dataset& dataset, Lockstep& lockstep)
    : deck_(deck),
      dataset_(dataset),
      lockstep_(lockstep),
      runner_(deck, session, evaluation_request(deck, deck.data.batch, ops), dataset, lockstep) {
  runner_.prepare(first_batch_rows(deck, dataset));
  runner_.prepare(last_batch_rows(deck, dataset));
}

std::optional<Record> Evaluation::run(Index step) {
  const Stopwatch stopwatch;
  const Index samples = dataset_.samples().value_or(deck_.data.batch);
  WeightedMeans totals;
  // Steps from 0 downwards give random sources the same values each time, and none of training's.
  io::Batch batch = dataset_.batch_at({}, deck_.data.batch, 0);
  for (Index seen = 0; seen < samples;) {
    if (lockstep_.stopping()) return std::nullopt;
    const io::Batch next =
        dataset_.batch_at(dataset_.after(batch), deck_.data.batch, batch.step - 1);
    seen += batch.rows;
    runner_.start(batch, seen < samples ? next : io::Batch{});
    totals.add(runner_.finish(), batch.rows);
    batch = next;
  }
  // Each term of a loss is a mean over its own targets.
  Outputs means = totals.means();
  if (!deck_.train.terms.empty()) means[deck_.train.loss] = 0;
  for (const LossTerm& term : deck_.train.terms)
    means[deck_.train.loss] += term.weight * means.at(term.name);
  Record record{step, "test", measures(deck_, means)};
  record.measures.push_back({"samples", static_cast<double>(samples)});
  record.measures.push_back({"seconds", stopwatch.seconds()});
  return record;
}

Record evaluate_checkpoint(const std::string& source, const std::vector<std::string>& later_decks,
                           const std::vector<std::string>& overrides, const OpTable& ops,
                           const comm::World& world, Console& console) {
  const std::string file = agree_on_checkpoint(world, source);
  const io::Metadata metadata = io::read_contents(world, file).metadata;

  Deck deck;
  std::unique_ptr<io::Dataset> dataset;
  read_together(world, [&] {
    deck = parse_deck(metadata.deck, file, overrides, ops, later_decks);
    dataset = open_test_set(deck);
    if (!dataset) throw InputError(file, "its deck has no test set; give one as data.test=...");
  });
  require_same_deck(world, deck);
  require_same_data(world, dataset.get());

  const Request first = evaluation_request(deck, first_batch_rows(deck, *dataset), ops);
  std::vector<std::string> notes;
  const std::unique_ptr<Session> session =
      load_stored_model(world, file, deck, ops, first, gives_layout(later_decks, overrides), notes);
  for (const std::string& note : notes) console.warn(note);

  Watchdog none;
  Lockstep lockstep(world, none, nullptr);
  return *Evaluation(deck, ops, *session, *dataset, lockstep).run(metadata.step);
}

}  // namespace weft::train
