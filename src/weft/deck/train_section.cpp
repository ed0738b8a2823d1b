#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/form.hpp"
#include "weft/deck/sections.hpp"

namespace weft::deck {
namespace {

using namespace nn::field;

constexpr nn::Bounds kSteps{.lo = 1, .hi = 0x1p53};
constexpr nn::Bounds kStepsOrZero{.lo = 0, .hi = kSteps.hi};
constexpr nn::Bounds kBeta{.lo = 0, .hi = 1, .open_hi = true};

// A kind of optimiser or schedule. Tables of them are in the order of their enum.
struct Variant {
  std::string kind;
  nn::Fields fields;
};

const std::vector<Variant>& optimizers() {
  static const std::vector<Variant> table = [] {
    const auto common = [](double lr, double weight_decay) {
      return nn::Fields{nested("kind"), number("lr", nn::kNonNegative).or_else(lr),
                        number("weight_decay", nn::kNonNegative).or_else(weight_decay)};
    };
    const nn::Fields adam{nested("betas"), number("eps", nn::kNonNegative).or_else(1e-8)};
    return std::vector<Variant>{
        {"sgd", common(1e-3, 0) +
                    nn::Fields{number("momentum", nn::kNonNegative), flag("nesterov", false)}},
        {"adam", common(1e-3, 0) + adam},
        {"adamw", common(1e-3, 0.01) + adam},
        {"adagrad",
         common(0.01, 0) + nn::Fields{number("eps", nn::kNonNegative).or_else(1e-10),
                                      number("lr_decay", nn::kNonNegative),
                                      number("initial_accumulator_value", nn::kNonNegative)}}};
  }();
  return table;
}

const std::vector<Variant>& schedules() {
  static const nn::Fields common{nested("kind"), integer("warmup", kStepsOrZero).or_else(Index{0})};
  static const std::vector<Variant> table{
      {"constant", common},
      {"cosine", common + nn::Fields{number("min_lr", nn::kNonNegative), integer("steps", kSteps)}},
      {"exponential", common + nn::Fields{number("gamma", nn::kPositive).required(),
                                          integer("every", kSteps), flag("staircase", false)}},
      {"piecewise",
       common + nn::Fields{integers("boundaries", kSteps).required(),
                           number("gamma", nn::kPositive).or_else(0.1), nested("values")}}};
  return table;
}

// The place in `table` of the map's kind. The first is the default.
int variant_of(const Tree& map, const std::vector<Variant>& table, const Scope& scope,
               const std::string& owner) {
  const Tree* kind = map.find("kind");
  if (kind == nullptr) return 0;
  std::vector<std::string> kinds(table.size());
  for (int i = 0; i < length(table); ++i) kinds[i] = table[i].kind;
  return choose(*kind, kinds, scope, "'kind' in " + owner);
}

nn::OptimizerSettings read_optimizer(const Tree& tree, const Scope& scope) {
  const Tree map = long_form(tree, "kind");
  const int index = variant_of(map, optimizers(), scope, "train.optimizer");
  const Variant& variant = optimizers()[index];
  const Record record(map, variant.fields, scope,
                      fmt::format("train.optimizer ({})", variant.kind));
  nn::OptimizerSettings optimizer;
  optimizer.kind = static_cast<nn::OptimizerSettings::Kind>(index);
  optimizer.lr = record.number("lr");
  optimizer.weight_decay = record.number("weight_decay");
  optimizer.momentum = record.optional_number("momentum").value_or(0);
  optimizer.nesterov = record.flag("nesterov");
  optimizer.eps = record.optional_number("eps").value_or(optimizer.eps);
  optimizer.lr_decay = record.optional_number("lr_decay").value_or(0);
  optimizer.initial_accumulator = record.optional_number("initial_accumulator_value").value_or(0);
  if (optimizer.nesterov && optimizer.momentum == 0) record.refuse("nesterov", "needs a momentum");
  if (record.given("betas") != nullptr) {
    const std::vector<double> betas = record.numbers("betas", kBeta);
    if (betas.size() != 2) record.refuse("betas", "must be two numbers, such as [0.9, 0.999]");
    optimizer.beta1 = betas[0];
    optimizer.beta2 = betas[1];
  }
  return optimizer;
}

nn::ScheduleSettings read_schedule(const Tree& tree, const Scope& scope,
                                   std::optional<double> stated_lr) {
  const Tree map = long_form(tree, "kind");
  const int index = variant_of(map, schedules(), scope, "train.schedule");
  const Variant& variant = schedules()[index];
  const Record record(map, variant.fields, scope, fmt::format("train.schedule ({})", variant.kind));
  nn::ScheduleSettings schedule;
  schedule.kind = static_cast<nn::ScheduleSettings::Kind>(index);
  schedule.warmup = record.integer("warmup");
  schedule.min_lr = record.optional_number("min_lr").value_or(0);
  schedule.gamma = record.optional_number("gamma").value_or(1);
  schedule.staircase = record.flag("staircase");
  if (record.has("steps")) schedule.length = record.integer("steps");
  if (record.has("every")) schedule.every = record.integer("every");
  if (record.has("boundaries")) schedule.boundaries = record.list("boundaries");
  if (!std::is_sorted(schedule.boundaries.begin(), schedule.boundaries.end())) {
    record.refuse("boundaries", "must rise");
  }
  if (record.given("values") == nullptr) return schedule;
  schedule.values = record.numbers("values", nn::kNonNegative);
  if (record.given("gamma") != nullptr) record.refuse("gamma", "does not go with 'values'");
  if (schedule.values.size() != schedule.boundaries.size() + 1) {
    record.refuse("values", fmt::format("must have {} rates, one more than there are boundaries",
                                        schedule.boundaries.size() + 1));
  }
  if (stated_lr && *stated_lr != schedule.values[0]) {
    record.refuse("values", fmt::format("starts at {}, but the optimizer's 'lr' is {}",
                                        schedule.values[0], *stated_lr));
  }
  return schedule;
}

const nn::Fields& params_fields() {
  static const nn::Fields fields{number("lr_scale", nn::kNonNegative),
                                 number("weight_decay", nn::kNonNegative), flag("frozen", false)};
  return fields;
}

nn::ParamSettings read_params(const Tree& entry, const Scope& scope) {
  const Record record(entry, params_fields(), scope,
                      fmt::format("'{}' of train.params", entry.key));
  nn::ParamSettings settings{entry.key, record.optional_number("lr_scale"),
                             record.optional_number("weight_decay"), std::nullopt,
                             entry.key_at.str()};
  if (record.given("frozen") != nullptr) settings.frozen = record.flag("frozen");
  return settings;
}

const nn::Fields& init_fields() {
  static const nn::Fields fields{nested("file").required(), flag("strict", true), nested("skip")};
  return fields;
}

InitSettings read_init(const Tree& tree, const Scope& scope) {
  const Tree map = long_form(tree, "file");
  const Record record(map, init_fields(), scope, "train.init");
  InitSettings init{scope.path(*record.given("file"), record.what("file")),
                    record.flag("strict"),
                    {},
                    tree.at.str()};
  for (const Tree& pattern : record.items_of("skip")) {
    init.skip.push_back(scope.text(pattern, "an entry of " + record.what("skip")));
  }
  return init;
}

void add_metric(TrainSettings& train, const std::string& name, const Position& at) {
  if (contains(std::vector<std::string>{"step", "split", "loss", "grad_norm", "lr", "seconds",
                                        "samples"},
               name)) {
    fail(at, fmt::format("a metric cannot be named '{}', which the log uses itself", name));
  }
  train.metrics.push_back(name);
}

// A name, a list of names, or a map from names to weights.
void read_loss(const Record& record, TrainSettings& train) {
  const Tree* loss = record.given("loss");
  if (loss == nullptr) return;
  const Scope& scope = record.scope();
  if (loss->is_scalar()) {
    train.loss = scope.text(*loss, record.what("loss"));
    return;
  }
  if (loss->items.empty()) record.refuse("loss", "names no layer");
  for (const Tree& item : loss->items) {
    const std::string what = "an entry of " + record.what("loss");
    const LossTerm term = loss->is_map() ? LossTerm{item.key, scope.number(item, what, nn::kFinite),
                                                    item.key_at.str()}
                                         : LossTerm{scope.text(item, what), 1, item.at.str()};
    if (term.name == train.loss)
      fail(item.at, "the sum of several losses is named 'loss', so give this layer another name");
    if (contains(train.metrics, term.name))
      fail(item.at, fmt::format("the loss has '{}' twice", term.name));
    add_metric(train, term.name, item.at);
    train.terms.push_back(term);
  }
}

const nn::Fields& train_fields() {
  static const nn::Fields fields{nested("loss"),
                                 nested("metrics"),
                                 integer("steps", kSteps).or_else(Index{0}),
                                 integer("epochs", nn::kCount).or_else(Index{0}),
                                 integer("seed", nn::kNonNegative).or_else(Index{0}),
                                 choice("precision", {"f32", "bf16", "f64"}),
                                 flag("tf32", false),
                                 flag("cuda_graph", false),
                                 integer("eval_every", kStepsOrZero).or_else(Index{0}),
                                 number("clip_norm", nn::kNonNegative).or_else(0.0),
                                 nested("optimizer"),
                                 nested("schedule"),
                                 nested("params"),
                                 nested("init")};
  return fields;
}

Form form_of(const std::vector<Variant>& table) {
  using namespace form;
  const Named inside{{"kind", word()},
                     {"betas", list_of(number("", kBeta), 2, 2)},
                     {"values", list_of(number("", nn::kNonNegative), 2)}};
  Named records;
  std::vector<std::string> kinds;
  for (const Variant& variant : table) {
    records.emplace_back(variant.kind, record(variant.fields, inside));
    kinds.push_back(variant.kind);
  }
  return either({one_of(kinds), variants("kind", records)});
}

}  // namespace

TrainSettings read_train(const Tree* section, const Scope& scope) {
  TrainSettings train;
  if (section == nullptr) return train;
  const Record record(*section, train_fields(), scope, "train");
  train.present = true;
  train.where = section->key_at.str();
  read_loss(record, train);
  for (const Tree& item : record.items_of("metrics")) {
    const std::string name = scope.text(item, "an entry of " + record.what("metrics"));
    if (name != train.loss && !contains(train.metrics, name)) add_metric(train, name, item.at);
  }
  train.steps = record.integer("steps");
  train.epochs = record.integer("epochs");
  if (train.steps == 0 && train.epochs == 0) {
    fail(section->key_at, "train needs 'steps' or 'epochs'");
  }
  train.seed = static_cast<std::uint64_t>(record.integer("seed"));
  train.precision = *parse_dtype(record.text("precision"));
  train.tf32 = record.flag("tf32");
  train.cuda_graph = record.flag("cuda_graph");
  train.eval_every = record.integer("eval_every");

  std::optional<double> stated_lr;
  if (const Tree* optimizer = record.given("optimizer")) {
    train.optimizer = read_optimizer(*optimizer, scope);
    if (optimizer->find("lr") != nullptr) stated_lr = train.optimizer.lr;
  }
  train.optimizer.clip_norm = record.number("clip_norm");
  for (const Tree& entry : record.entries_of("params")) {
    train.optimizer.params.push_back(read_params(entry, scope));
  }
  if (const Tree* schedule = record.given("schedule")) {
    train.schedule = read_schedule(*schedule, scope, stated_lr);
  }
  if (const Tree* init = record.given("init")) train.init = read_init(*init, scope);
  return train;
}

ValueId scalar_named(const Graph& graph, const std::string& name, const std::string& where,
                     const char* what) {
  const ValueId value = graph.find(name);
  if (value == kNone) {
    throw InputError(where, fmt::format("{} is '{}', but no layer has that name{}", what, name,
                                        suggestion(name, graph.all_names())));
  }
  if (graph.type(value).ndim() > 0) {
    throw InputError(
        where,
        fmt::format("{} '{}' must be a single number, but has shape {}; reduce it with 'mean'",
                    what, name, to_string(graph.type(value).shape)));
  }
  if (graph.producer(value).region != kNone) {
    throw InputError(where, fmt::format("{} '{}' lies within an 'if' or a 'while'", what, name));
  }
  return value;
}

void check_train(const Tree& section, const Deck& deck, const Graph& graph) {
  const auto position = [&](const char* key) {
    const Tree* value = section.find(key);
    return (value != nullptr ? value->at : section.key_at).str();
  };
  scalar_named(graph, deck.train.loss, position("loss"), "the loss");
  for (const std::string& metric : deck.train.metrics) {
    scalar_named(graph, metric, position("metrics"), "the metric");
  }
  for (const char* own : {"worker", "staleness", "overlaps"}) {
    if (!deck.parallel.servers.asynchronous() || !contains(deck.train.metrics, own)) continue;
    throw InputError(
        position("metrics"),
        fmt::format(
            "a metric cannot be named '{}', which the log of asynchronous servers uses itself",
            own));
  }
  nn::trainable_parameters(graph, deck.train.optimizer);
  const std::vector<SourceSpec>& sources = deck.data.train;
  const bool endless = std::none_of(sources.begin(), sources.end(), [](const SourceSpec& source) {
    return source.kind == SourceSpec::Kind::file;
  });
  if (deck.train.steps == 0 && endless && (!sources.empty() || deck.inputs.empty())) {
    throw InputError(position("epochs"),
                     "train needs 'steps': with no data from a file, an epoch never ends");
  }
}

Form train_form() {
  using namespace form;
  const Form names = one_or_list(word());
  const Form init = record(init_fields(), {{"file", word()}, {"skip", names}});
  return record(train_fields(), {{"loss", either({names, map_of(number(""))})},
                                 {"metrics", names},
                                 {"optimizer", form_of(optimizers())},
                                 {"schedule", form_of(schedules())},
                                 {"params", map_of(record(params_fields()))},
                                 {"init", long_or_short(init, "file")}});
}

}  // namespace weft::deck
