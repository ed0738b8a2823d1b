#include "weft/nn/training.hpp"

#include <fmt/core.h>

#include <cmath>
#include <map>
#include <utility>

#include "weft/autodiff/gradients.hpp"
#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/ir/op.hpp"
#include "weft/nn/compression.hpp"
#include "weft/nn/sparse_tables.hpp"
#include "weft/ops/compression.hpp"
#include "weft/ops/emit.hpp"

namespace weft::nn {
namespace {

using Kind = OptimizerSettings::Kind;

// The scalar inputs. What depends on the step is worked out on the host, in f64.
constexpr const char* kRate = ":lr";
constexpr const char* kStepSize = ":step_size";  // the rate with Adam's or Adagrad's corrections
constexpr const char* kEpsilon = ":eps";         // times the root of Adam's second correction

constexpr Builder::Context kShared{.role = Role::update};

Builder::Context context_of(const Graph& graph, ValueId parameter) {
  return {Role::update, graph.producer(parameter).layer, graph.values[parameter].producer};
}

// Emits the updates of parameters. All arithmetic on scalars is done once, in the constructor.
class Updater {
 public:
  Updater(const OptimizerSettings& settings, const std::vector<Trainable>& parameters, Val loss,
          Val norm)
      : builder_(*loss.builder), settings_(settings) {
    builder_.context = kShared;
    const Val finite_norm = ops::apply(Fn::finite, {norm});
    finite_ = finite_norm * ops::apply(Fn::finite, {loss});
    if (settings.clip_norm > 0) {
      const Val limit = ops::scalar(norm, settings.clip_norm);
      gain_ = clip_ = limit / ops::apply(Fn::maximum, {norm + 1e-6, limit});
    }
    if (is_adam()) {
      gain_ = gain_ ? gain_ * (1 - settings.beta1) : ops::scalar(norm, 1 - settings.beta1);
    }
    std::map<std::string, Val> inputs;
    for (const StepScalar& scalar : step_scalars(settings, 1, 1)) {
      inputs[scalar.name] = ops::input(builder_, scalar.name, {}, loss.dtype());
    }
    epsilon_ = inputs[kEpsilon];
    const Val step = inputs[settings.kind == Kind::sgd ? kRate : kStepSize];
    for (const Trainable& parameter : parameters) {
      Rates& rates = rates_[{parameter.lr_scale, parameter.weight_decay}];
      if (rates.step) continue;
      rates.step = parameter.lr_scale == 1 ? step : step * parameter.lr_scale;
      if (settings.kind == Kind::adamw && parameter.weight_decay != 0) {
        rates.shrink = 1.0 - inputs[kRate] * (parameter.lr_scale * parameter.weight_decay);
      }
    }
  }

  void update(const Trainable& parameter, Val gradient) {
    builder_.context = context_of(builder_.graph(), parameter.value);
    descend(parameter, direction_of(parameter, gain_ ? gradient * gain_ : gradient));
  }

  // Clipping, and under SGD weight decay and momentum, come before the exchange.
  Exchange compress(const Trainable& parameter, Val parts, const Compression& compression) {
    builder_.context = context_of(builder_.graph(), parameter.value);
    if (clip_) parts = parts * clip_;
    if (settings_.kind == Kind::sgd && parameter.weight_decay != 0) {
      const double share = parameter.weight_decay / static_cast<double>(compression.workers);
      parts = parts + builder_.val(parameter.value) * share;
    }
    Exchange exchange = exchange_largest(parts, parameter.name, settings_, compression);
    for (const auto& [state, value] : exchange.updates) assign(state, value);
    return exchange;
  }

  void update(const Trainable& parameter, const Exchange& exchange) {
    builder_.context = context_of(builder_.graph(), parameter.value);
    const Val sum =
        ops::add_at(exchange.places, exchange.values, builder_.val(parameter.value).shape());
    if (settings_.kind == Kind::sgd) return descend(parameter, sum);
    descend(parameter, direction_of(parameter, is_adam() ? sum * (1 - settings_.beta1) : sum));
  }

  // As PyTorch's optimisers do for a sparse gradient; Adam is its SparseAdam.
  void update(const Trainable& parameter, const ops::SparseRows& gradient) {
    builder_.context = context_of(builder_.graph(), parameter.value);
    std::vector<Val> all{builder_.val(parameter.value)};
    if (is_adam()) {
      all.insert(all.end(), {state(parameter, ":exp_avg"), state(parameter, ":exp_avg_sq")});
    } else if (settings_.kind == Kind::adagrad) {
      all.push_back(state(parameter, ":sum", settings_.initial_accumulator));
    }
    const std::vector<Val> results = ops::update_rows(
        gradient, finite_, clip_ ? clip_ : ops::scalar(finite_, 1),
        rates_.at({parameter.lr_scale, parameter.weight_decay}).step, all,
        {{"beta1", settings_.beta1}, {"beta2", settings_.beta2}, {"eps", settings_.eps}});
    for (int i = 0; i < length(all); ++i)
      builder_.graph().updates.push_back({all[i].id, results[i].id});
  }

  // Returns the new state. Going on from that, and not from `value`, spares a map a register.
  Val assign(Val state, Val value) {
    const Val gated = ops::apply(Fn::where, {finite_, value, state});
    builder_.graph().updates.push_back({state.id, gated.id});
    return gated;
  }

 private:
  struct Rates {
    Val step;
    Val shrink;  // AdamW's decay, or null
  };

  bool is_adam() const { return settings_.kind == Kind::adam || settings_.kind == Kind::adamw; }

  // `gradient` has its gain.
  Val direction_of(const Trainable& parameter, Val gradient) {
    if (settings_.kind != Kind::adamw && parameter.weight_decay != 0) {
      const double decay = parameter.weight_decay * (is_adam() ? 1 - settings_.beta1 : 1);
      gradient = gradient + builder_.val(parameter.value) * decay;
    }
    if (is_adam()) return adam(parameter, gradient);
    if (settings_.kind == Kind::adagrad) return adagrad(parameter, gradient);
    return settings_.momentum != 0 ? momentum(parameter, gradient) : gradient;
  }

  void descend(const Trainable& parameter, Val direction) {
    const Val weight = builder_.val(parameter.value);
    const Rates& rates = rates_.at({parameter.lr_scale, parameter.weight_decay});
    const Val change = direction * rates.step;
    assign(weight, (rates.shrink ? weight * rates.shrink : weight) - change);
  }

  Val state(const Trainable& parameter, const char* suffix, double initial = 0) {
    const Type type = builder_.graph().type(parameter.value);
    return ops::state(builder_, parameter.name + suffix, ops::StateKind::optimizer, type.shape,
                      type.dtype, {.value = initial});
  }

  Val momentum(const Trainable& parameter, Val gradient) {
    const Val buffer = state(parameter, kMomentumBuffer);
    const Val velocity = buffer * settings_.momentum + gradient;
    assign(buffer, velocity);
    return settings_.nesterov ? velocity * settings_.momentum + gradient : velocity;
  }

  // `share` is the gradient times 1 - beta1.
  Val adam(const Trainable& parameter, Val share) {
    const Val exp_avg = state(parameter, ":exp_avg");
    const Val exp_avg_sq = state(parameter, ":exp_avg_sq");
    const Val first = assign(exp_avg, exp_avg * settings_.beta1 + share);
    const Val square = share * share * ((1 - settings_.beta2) / std::pow(1 - settings_.beta1, 2));
    const Val second = assign(exp_avg_sq, exp_avg_sq * settings_.beta2 + square);
    return first / (ops::apply(Fn::sqrt, {second}) + epsilon_);
  }

  Val adagrad(const Trainable& parameter, Val gradient) {
    const Val sum = state(parameter, ":sum", settings_.initial_accumulator);
    const Val grown = sum + gradient * gradient;
    assign(sum, grown);
    return gradient / (ops::apply(Fn::sqrt, {grown}) + settings_.eps);
  }

  Builder& builder_;
  const OptimizerSettings& settings_;
  Val finite_;
  Val clip_;  // null for 1
  Val gain_;  // of every gradient: the clip factor, and for Adam 1 - beta1; null for 1
  Val epsilon_;
  std::map<std::pair<double, double>, Rates> rates_;  // by lr_scale and weight_decay
};

bool is_compressed(const Gradient& gradient, const std::optional<Compression>& compression) {
  if (!compression || gradient.ids) return false;
  const Graph& graph = gradient.values.builder->graph();
  return volume(graph.type(gradient.parameter.value).shape) >= compression->min_elements;
}

// A gradient that is compressed comes as the workers' parts.
void append_updates(const OptimizerSettings& optimizer, const std::vector<Gradient>& gradients,
                    Val loss, Val norm, const std::optional<Compression>& compression) {
  Builder& builder = *loss.builder;
  Graph& graph = builder.graph();
  std::vector<Trainable> parameters(gradients.size());
  std::ranges::transform(gradients, parameters.begin(), &Gradient::parameter);
  Updater updater(optimizer, parameters, loss, norm);
  for (const Update& update : std::exchange(graph.updates, {})) {
    const Node& node = graph.producer(update.value);
    builder.context = {Role::update, node.layer, node.origin};
    updater.assign(builder.val(update.state), builder.val(update.value));
  }
  // All exchanges start before the first is needed, so that they share their messages.
  std::map<ValueId, Exchange> exchanges;
  for (const Gradient& gradient : gradients) {
    if (!compression || !is_compressed(gradient, compression)) continue;
    exchanges[gradient.parameter.value] =
        updater.compress(gradient.parameter, gradient.values, *compression);
  }
  for (const auto& [parameter, values, ids] : gradients) {
    if (ids) {
      updater.update(parameter, ops::SparseRows{ids, values});
    } else if (exchanges.contains(parameter.value)) {
      updater.update(parameter, exchanges[parameter.value]);
    } else {
      updater.update(parameter, values);
    }
  }
}

[[noreturn]] void refuse_pattern(const ParamSettings& entry, const std::vector<Trainable>& all) {
  std::vector<std::string> names(all.size());
  std::transform(all.begin(), all.end(), names.begin(), [](const Trainable& p) { return p.name; });
  std::string hint = suggestion(entry.pattern, names);
  for (const std::string& wider : {entry.pattern + ".**", "*" + entry.pattern}) {
    if (std::any_of(names.begin(), names.end(), [&](auto& name) { return matches(wider, name); })) {
      hint = fmt::format("; did you mean '{}'?", wider);
    }
  }
  throw InputError(entry.where,
                   fmt::format("'{}' in train.params matches no parameter{}", entry.pattern, hint));
}

}  // namespace

std::vector<Trainable> trainable_parameters(const Graph& graph,
                                            const OptimizerSettings& optimizer) {
  std::vector<Trainable> all;
  for (const Node& node : graph.nodes) {
    if (is_state(node) && ops::state_kind(node) == ops::StateKind::parameter) {
      all.push_back({node.outputs[0], node.attrs.text("name"), 1, optimizer.weight_decay});
    }
  }
  std::map<ValueId, bool> frozen;
  for (const ParamSettings& entry : optimizer.params) {
    bool matched = false;
    for (Trainable& parameter : all) {
      if (!matches(entry.pattern, parameter.name)) continue;
      matched = true;
      parameter.lr_scale = entry.lr_scale.value_or(parameter.lr_scale);
      parameter.weight_decay = entry.weight_decay.value_or(parameter.weight_decay);
      if (entry.frozen) frozen[parameter.value] = *entry.frozen;
    }
    if (!matched) refuse_pattern(entry, all);
  }
  std::erase_if(all, [&](const Trainable& parameter) { return frozen[parameter.value]; });
  check_sparse_tables(graph, all, optimizer);
  return all;
}

void add_training(Val loss, const OptimizerSettings& optimizer, double gradient_scale,
                  const std::optional<Compression>& compression) {
  Builder& builder = *loss.builder;
  Graph& graph = builder.graph();
  const Builder::Context before = builder.context;

  std::vector<Trainable> parameters = trainable_parameters(graph, optimizer);
  std::vector<Val> sources(parameters.size());
  for (int i = 0; i < length(sources); ++i) sources[i] = builder.val(parameters[i].value);
  std::vector<SparseLookup> lookups = graph.lookups;
  std::erase_if(lookups, [&](const SparseLookup& lookup) {
    return std::ranges::count(parameters, lookup.table, &Trainable::value) == 0;
  });
  for (const SparseLookup& lookup : lookups) sources.push_back(builder.val(lookup.result));
  std::vector<Val> grads = gradients(loss, sources, gradient_scale);
  // The sweep has made a dense gradient for each table too, which nothing reads unless it is
  // fetched.
  const std::vector<Val> of_lookups(grads.begin() + length(parameters), grads.end());
  grads.resize(parameters.size());
  for (int i = 0; i < length(grads); ++i) {
    if (!grads[i]) parameters[i].value = kNone;
  }
  std::erase_if(parameters, [](const Trainable& parameter) { return parameter.value == kNone; });
  std::erase_if(grads, [](Val grad) { return !grad; });

  Val squares;
  std::vector<Gradient> all;
  for (int i = 0; i < length(grads); ++i) {
    builder.name(grads[i], parameters[i].name + ":grad");
    builder.context = context_of(graph, parameters[i].value);
    Gradient& gradient = all.emplace_back(Gradient{parameters[i], grads[i]});
    if (is_sparse(graph.producer(parameters[i].value))) {
      const ops::SparseRows rows = sparse_gradient(parameters[i].value, lookups, of_lookups);
      gradient.ids = builder.name(rows.ids, parameters[i].name + ":grad_ids");
      gradient.values = builder.name(rows.values, parameters[i].name + ":grad_rows");
    } else if (compression && is_compressed(gradient, compression)) {
      gradient.values = ops::parts(grads[i], compression->workers);
    }
    Val square = gradient.values * gradient.values;
    if (square.ndim() > 0) square = ops::sum(square, ops::all_dims(square));
    squares = squares ? squares + square : square;
  }
  builder.context = kShared;
  const Val norm = squares ? ops::apply(Fn::sqrt, {squares}) : ops::scalar(loss, 0);
  builder.name(norm, ":grad_norm");

  append_updates(optimizer, all, loss, norm, compression);
  builder.context = before;
}

void add_updates(const OptimizerSettings& optimizer, const std::vector<Gradient>& gradients,
                 Val loss, Val norm) {
  append_updates(optimizer, gradients, loss, norm, std::nullopt);
}

std::vector<StepScalar> step_scalars(const OptimizerSettings& optimizer, double lr, Index step) {
  const auto t = static_cast<double>(step);
  if (optimizer.kind == Kind::sgd) return {{kRate, lr}};
  if (optimizer.kind == Kind::adagrad)
    return {{kStepSize, lr / (1 + (t - 1) * optimizer.lr_decay)}};
  const double root = std::sqrt(1 - std::pow(optimizer.beta2, t));
  return {{kRate, lr},
          {kStepSize, lr * root / (1 - std::pow(optimizer.beta1, t))},
          {kEpsilon, optimizer.eps * root}};
}

}  // namespace weft::nn
