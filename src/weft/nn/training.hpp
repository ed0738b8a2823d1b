#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "weft/ir/builder.hpp"

namespace weft::nn {

// An entry of `train.params`.
struct ParamSettings {
  std::string pattern;
  std::optional<double> lr_scale;
  std::optional<double> weight_decay;
  std::optional<bool> frozen;
  std::string where;
};

struct OptimizerSettings {
  enum class Kind : std::uint8_t { sgd, adam, adamw, adagrad };

  Kind kind = Kind::sgd;
  double lr = 1e-3;
  double weight_decay = 0;
  double momentum = 0;
  bool nesterov = false;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  double lr_decay = 0;             // Adagrad's
  double initial_accumulator = 0;  // Adagrad's
  double clip_norm = 0;            // 0 for none
  std::vector<ParamSettings> params;
};

struct ScheduleSettings {
  enum class Kind : std::uint8_t { constant, cosine, exponential, piecewise };

  Kind kind = Kind::constant;
  Index warmup = 0;
  Index length = 0;  // `steps`; 0 for the run's
  double min_lr = 0;
  double gamma = 1;
  Index every = 1;
  bool staircase = false;
  std::vector<Index> boundaries;  // ascending
  std::vector<double> values;     // one more than the boundaries, or none to use `gamma`
};

struct Trainable {
  ValueId value = kNone;
  std::string name;
  double lr_scale = 1;
  double weight_decay = 0;
};

// The parameters that are not frozen, in the graph's order. Throws InputError for a pattern that
// matches no parameter.
std::vector<Trainable> trainable_parameters(const Graph& graph, const OptimizerSettings& optimizer);

// Deep gradient compression in one step.
struct Compression {
  Index workers = 1;
  std::string axis;    // along which they lie
  double density = 1;  // the share of a gradient's elements that each of them sends
  Index min_elements = 0;
};

// Appends the backward pass and the optimiser's update of every parameter that is not frozen and
// on which the loss depends. Names each gradient `<parameter>:grad`, and the norm of them all
// before clipping `:grad_norm`. If that norm or the loss is not finite, no state changes, buffers
// included. A sparse table's gradient is also `<parameter>:grad_ids` and `<parameter>:grad_rows`.
void add_training(Val loss, const OptimizerSettings& optimizer, double gradient_scale,
                  const std::optional<Compression>& compression = {});

struct Gradient {
  Trainable parameter;
  Val values;
  Val ids;  // of the rows in `values`, for a sparse table
};

// Appends the updates alone: the optimiser's, and those that the graph has of its buffers.
void add_updates(const OptimizerSettings& optimizer, const std::vector<Gradient>& gradients,
                 Val loss, Val norm);

struct StepScalar {
  std::string name;
  double value = 0;
};

// The learning rate of a step, counted from 1, in a run of `run_steps`.
double learning_rate(const OptimizerSettings& optimizer, const ScheduleSettings& schedule,
                     Index step, Index run_steps);
// The values of the scalar inputs that add_training made, for a step counted from 1.
std::vector<StepScalar> step_scalars(const OptimizerSettings& optimizer, double lr, Index step);

}  // namespace weft::nn
