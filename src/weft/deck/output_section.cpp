#include <fmt/core.h>

#include "weft/base/names.hpp"
#include "weft/deck/form.hpp"
#include "weft/deck/sections.hpp"

namespace weft::deck {
namespace {

using namespace nn::field;

// 0 for `never`.
double read_seconds(const Record& record, const char* key, double fallback) {
  const Tree* value = record.given(key);
  if (value == nullptr) return fallback;
  const Scope& scope = record.scope();
  const std::string text = scope.text(*value, record.what(key));
  if (text == "never") return 0;
  if (const std::optional<double> seconds = parse_seconds(text)) return *seconds;
  if (!scope.try_number(*value, record.what(key))) {
    record.refuse(key, fmt::format("must be a time such as 90s, 30m, 2h or 01:30:00, or 'never', "
                                   "but is '{}'",
                                   text));
  }
  return scope.number(*value, record.what(key), nn::kNonNegative);
}

void read_checkpoint_interval(const Record& record, OutputSettings& output) {
  constexpr const char* kKey = "checkpoint_every";
  const Tree* value = record.given(kKey);
  if (value == nullptr) return;
  const Scope& scope = record.scope();
  output.checkpoint_seconds = 0;
  if (scope.try_number(*value, record.what(kKey))) {
    output.checkpoint_steps = scope.integer(*value, record.what(kKey), {.lo = 1});
  } else if (scope.text(*value, record.what(kKey)) == "never") {
    output.checkpoints = false;
  } else {
    output.checkpoint_seconds = read_seconds(record, kKey, 0);
    if (output.checkpoint_seconds == 0) record.refuse(kKey, "must be a time above 0");
  }
}

const nn::Fields& keep_best_fields() {
  static const nn::Fields fields{text("metric").required(), choice("mode", {"min", "max"})};
  return fields;
}

void read_keep_best(const Tree& tree, const Scope& scope, const Deck& deck, const Graph& graph,
                    OutputSettings& output) {
  const Tree map = long_form(tree, "metric");
  const Record record(map, keep_best_fields(), scope, "output.keep_best");
  output.keep_best = record.text("metric") == "loss" ? deck.train.loss : record.text("metric");
  std::vector<std::string> logged = deck.train.metrics;
  logged.push_back(deck.train.loss);
  if (!contains(logged, output.keep_best)) {
    record.refuse("metric", fmt::format("is '{}', which is neither the loss nor in train.metrics{}",
                                        output.keep_best, suggestion(output.keep_best, logged)));
  }
  if (deck.data.test.empty()) fail(tree.key_at, "'keep_best' in output needs data.test");
  const ValueId value = graph.find(output.keep_best);
  const int layer = value == kNone ? kNone : graph.producer(value).layer;
  output.best_is_largest = record.given("mode") != nullptr
                               ? record.text("mode") == "max"
                               : layer != kNone && graph.layers[layer].op == "accuracy";
}

const nn::Fields& profile_fields() {
  static const nn::Fields fields{integer("warm_up", nn::kCountOrZero),
                                 integer("trace", nn::kCountOrZero)};
  return fields;
}

ProfileSettings read_profile(const Tree& tree, const Scope& scope, const std::string& what) {
  if (!tree.is_map()) return {.on = scope.flag(tree, what)};
  const Record record(tree, profile_fields(), scope, "output.profile");
  ProfileSettings profile{.on = true};
  if (record.has("warm_up")) profile.warm_up = record.integer("warm_up");
  if (record.has("trace")) profile.traced = record.integer("trace");
  return profile;
}

const nn::Fields& output_fields() {
  static const nn::Fields fields{text("dir"),
                                 integer("log_every", {.lo = 1}),
                                 nested("checkpoint_every"),
                                 integer("keep", nn::kCount),
                                 nested("keep_best"),
                                 nested("time_limit"),
                                 nested("stall_limit"),
                                 nested("profile")};
  return fields;
}

}  // namespace

OutputSettings read_output(const Tree* section, const Scope& scope, const Deck& deck,
                           const Graph& graph) {
  OutputSettings output;
  if (section == nullptr) return output;
  const Record record(*section, output_fields(), scope, "output");
  if (record.has("dir")) {
    output.dir = record.text("dir");
    if (output.dir.empty()) record.refuse("dir", "is empty");
  }
  if (record.has("log_every")) output.log_every = record.integer("log_every");
  if (record.has("keep")) output.keep = static_cast<int>(record.integer("keep"));
  read_checkpoint_interval(record, output);
  // `never` is the usual override for a trial run, so it beats `keep` and `keep_best`.
  if (const Tree* best = record.given("keep_best"))
    read_keep_best(*best, scope, deck, graph, output);
  if (!output.checkpoints) output.keep_best.clear();
  output.time_limit_seconds = read_seconds(record, "time_limit", output.time_limit_seconds);
  output.stall_seconds = read_seconds(record, "stall_limit", output.stall_seconds);
  if (const Tree* profile = record.given("profile"))
    output.profile = read_profile(*profile, scope, record.what("profile"));
  return output;
}

Form output_form() {
  using namespace form;
  const Form time = either({Form::Kind::quantity, one_of({"never"})});
  const Form best =
      record(keep_best_fields(), {{"mode", one_of(keep_best_fields().back().choices)}});
  return record(output_fields(),
                {{"checkpoint_every", time},
                 {"keep_best", long_or_short(best, "metric")},
                 {"time_limit", time},
                 {"stall_limit", time},
                 {"profile", either({flag("", false), record(profile_fields())})}});
}

}  // namespace weft::deck
