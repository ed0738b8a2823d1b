#include "weft/train/compatibility.hpp"

#include <fmt/core.h>

#include <array>
#include <set>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/deck.hpp"
#include "weft/train/residuals.hpp"

namespace weft::train {
namespace {

using Lines = std::vector<std::string>;

std::string name_in(const std::string& line) { return line.substr(0, line.find(": ")); }

const std::string* line_named(const Lines& lines, const std::string& name) {
  const auto found = std::ranges::find(lines, name, name_in);
  return found == lines.end() ? nullptr : &*found;
}

// The first one, since later ones tend to follow from it. Empty if there is none.
std::string model_difference(const Lines& before, const Lines& now) {
  const auto [old_line, new_line] = std::ranges::mismatch(before, now);
  if (old_line == before.end() && new_line == now.end()) return "";
  if (new_line != now.end() && line_named(before, name_in(*new_line)) == nullptr) {
    return fmt::format("the deck has '{}' and the checkpoint does not", *new_line);
  }
  if (old_line != before.end() && line_named(now, name_in(*old_line)) == nullptr) {
    return fmt::format("the checkpoint has '{}' and the deck does not", *old_line);
  }
  return fmt::format("the checkpoint has '{}' where the deck has '{}'",
                     old_line == before.end() ? "" : *old_line,
                     new_line == now.end() ? "" : *new_line);
}

struct Setting {
  const char* key;
  std::string value;
  bool fixed;  // for the life of a run
};

// The seed and the shuffle fix the order of samples, to which the data position refers. So do
// buckets and their batch size, which may therefore change only between epochs.
std::vector<Setting> settings_of(const Deck& deck, bool within_epoch) {
  std::string buckets;
  for (const RaggedDim& dim : deck.data.ragged) {
    if (dim.buckets.size() > 1) buckets += to_string(dim.buckets);
  }
  const bool orders = within_epoch && deck.data.shuffle;
  constexpr std::array kOptimizers{"sgd", "adam", "adamw", "adagrad"};
  const TrainSettings& train = deck.train;
  return {
      {"train.optimizer.kind", kOptimizers.at(static_cast<int>(train.optimizer.kind)), true},
      {"train.loss", train.loss, true},
      {"train.seed", std::to_string(train.seed), true},
      {"data.shuffle", deck.data.shuffle ? "true" : "false", true},
      {"data.buckets", buckets.empty() ? "none" : buckets, orders},
      {"data.batch", std::to_string(deck.data.batch), orders && !buckets.empty()},
      {"train.loss",
       join(
           train.terms,
           [](const LossTerm& term) { return fmt::format("{} * {}", term.weight, term.name); },
           " + "),
       false},
      {"train.optimizer.lr", fmt::format("{}", train.optimizer.lr), false},
      {"train.precision", std::string(to_string(train.precision)), false},
      {"train.tf32", train.tf32 ? "true" : "false", false},
  };
}

}  // namespace

Lines check_continuation(const std::string& file, const io::Contents& checkpoint, const Deck& deck,
                         const OpTable& ops, const std::vector<io::TensorShard>& state) {
  const auto refuse = [&](const std::string& reason) {
    throw InputError(fmt::format(
        "cannot resume from {}: {}. To start a new run, set another output.dir; train.init can "
        "take the weights along",
        file, reason));
  };
  const io::Metadata& metadata = checkpoint.metadata;
  if (metadata.kind != io::Metadata::Kind::checkpoint) refuse("it is an exported model");
  const std::string difference = model_difference(metadata.identity, model_identity(deck, ops));
  if (!difference.empty()) refuse("the model has changed: " + difference);

  Lines changes;
  const bool within_epoch = metadata.position.sample > 0;
  const std::vector<Setting> before =
      settings_of(parse_deck(metadata.deck, file, {}, ops), within_epoch);
  const std::vector<Setting> now = settings_of(deck, within_epoch);
  for (int i = 0; i < length(now); ++i) {
    if (before[i].value == now[i].value) continue;
    changes.push_back(
        fmt::format("{} has changed from {} to {}", now[i].key, before[i].value, now[i].value));
    if (now[i].fixed) refuse(changes.back());
  }

  std::set<std::string> stored;
  for (const io::StoredTensor& tensor : checkpoint.tensors) stored.insert(tensor.name);
  for (const io::TensorShard& tensor : state) {
    if (stored.contains(tensor.name) || is_residual(tensor)) continue;
    refuse(fmt::format("it lacks '{}', which the optimiser's settings now need", tensor.name));
  }
  return changes;
}

}  // namespace weft::train
