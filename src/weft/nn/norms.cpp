#include <algorithm>
#include <limits>

#include "weft/base/error.hpp"
#include "weft/nn/layer.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::nn {
namespace {

constexpr ops::Init kOnes{.value = 1};
constexpr ops::Init kZeros{.value = 0};

Val last_dim_norm(const LayerCall& call, double eps, bool center) {
  const Val x = call.real();
  expect_dims(x, 1, kMaxDims, "[..., features]");
  const Val weight = call.weight(".weight", {x.extent(-1)}, kOnes);
  const Val bias =
      call.attrs.flag("bias") ? call.parameter(".bias", {x.extent(-1)}, kZeros) : Val{};
  return ops::norm(x, weight, bias, eps, center);
}

Val layer_norm(LayerCall& call) { return last_dim_norm(call, call.attrs.number("eps"), true); }

Val rms_norm(LayerCall& call) {
  const double epsilon = call.mode.dtype == DType::f64 ? std::numeric_limits<double>::epsilon()
                                                       : std::numeric_limits<float>::epsilon();
  return last_dim_norm(call, call.attrs.has("eps") ? call.attrs.number("eps") : epsilon, false);
}

// The mean passes its gradient through `drift`, which is zero, and not through the centered values.
// That spares the backward pass a sum over them. The variance's slope in the mean is zero, and
// subtracting the square of `drift` gives it its curvature.
struct Statistics {
  Val centered;
  Val drift;     // is still to be subtracted from `centered`; null in evaluation
  Val variance;  // broadcasts over x
  // What the running statistics move towards, as [channels]. This variance is unbiased.
  Val step_mean;
  Val step_variance;
};

Val without_padding(Val x, const std::optional<Ragged>& ragged) {
  return ragged ? pad_with(x, *ragged, 0) : x;
}

Statistics batch_statistics(Val x, const std::optional<Ragged>& ragged) {
  Shape dims = ops::all_dims(x);
  dims.erase(dims.begin() + 1);
  const Shape channels{x.extent(1)};
  const Index elements = volume(x.shape()) / channels[0];
  const Val count = ragged ? ops::at_least(count_within(x, *ragged, dims), 1)
                           : ops::scalar(x, static_cast<double>(elements));
  const Val mean = ops::sum(without_padding(x, ragged), dims, true) / count;
  const Val center = ops::stop_gradient(mean);
  const Val centered = without_padding(x - center, ragged);
  const Val variance = ops::sum(centered * centered, dims, true) / count;
  return {centered, mean - center, variance, ops::reshape(center, channels),
          ops::reshape(variance, channels) * (count / ops::at_least(count - 1, 1))};
}

// Each sample gets the statistics of the samples that are worked on together with it.
Statistics shard_statistics(Val x, const std::optional<Ragged>& ragged, bool across_ranks) {
  Shape dims = ops::all_dims(x);
  dims.erase(dims.begin(), dims.begin() + 2);
  const auto per_sample = [&](Val y) { return dims.empty() ? y : ops::sum(y, dims, true); };
  const Val sums = per_sample(without_padding(x, ragged));
  // Ones that derive from the sums are split as those are. A constant might stay whole, and would
  // then count the samples of other ranks.
  const Val fixed = ops::stop_gradient(sums);
  const Val ones = ops::apply(Fn::equal, {fixed, fixed});
  const Index positions = volume(x.shape()) / volume(sums.shape());
  const Val count =
      ragged ? ops::at_least(ops::shard_sum(ones * count_within(x, *ragged, dims), across_ranks), 1)
             : ops::shard_sum(ones, across_ranks) * static_cast<double>(positions);
  const Val mean = ops::shard_sum(sums, across_ranks) / count;
  const Val center = ops::stop_gradient(mean);
  const Val centered = without_padding(x - center, ragged);
  const Val squares = ops::shard_sum(per_sample(centered * centered), across_ranks);
  const Val variance = squares / count;
  const Val unbiased = squares / ops::at_least(count - 1, 1);
  dims.insert(dims.begin(), 0);
  return {centered, mean - center, variance, ops::mean(mean, dims), ops::mean(unbiased, dims)};
}

Val batch_norm(LayerCall& call) {
  const Val x = call.real();
  expect_dims(x, 2, kMaxDims, "[batch, channels, ...]");
  const bool sync = call.attrs.flag("sync");
  const std::optional<Ragged> ragged = heed_lengths_in(call, {2, 3, 4, 5, 6, 7});
  if (!ragged && ragged_of(call.operands[0]))
    throw InputError("its channels are a ragged dim; transpose it");
  Statistics stats;
  if (call.mode.training) {
    stats = sync && !call.mode.micro_batched ? batch_statistics(x, ragged)
                                             : shard_statistics(x, ragged, sync);
    stats.variance = stats.variance - stats.drift * stats.drift;
  }
  const Shape channels{x.extent(1)};
  const Val weight = call.weight(".weight", channels, kOnes);
  const Val bias = call.parameter(".bias", channels, kZeros);
  const Val running_mean = call.buffer(".running_mean", channels, 0);
  const Val running_var = call.buffer(".running_var", channels, 1);
  if (call.mode.training) {
    const double momentum = call.attrs.number("momentum");
    const auto move = [&](Val running, Val target) {
      const Val kept = running * (1 - momentum);
      const Val moved = kept + target * momentum;
      call.builder.graph().updates.push_back({running.id, moved.id});
    };
    move(running_mean, stats.step_mean);
    move(running_var, stats.step_variance);
  } else {
    stats.centered = x - per_channel(running_mean, x.ndim());
    stats.variance = per_channel(running_var, x.ndim());
  }
  const Val deviation = ops::apply(Fn::sqrt, {stats.variance + call.attrs.number("eps")});
  const Val scale = per_channel(weight, x.ndim()) / deviation;
  Val shift = per_channel(bias, x.ndim());
  if (stats.drift) shift = shift - stats.drift * scale;
  return stats.centered * scale + shift;
}

}  // namespace

LayerTable norm_layers() {
  using namespace field;
  const Field eps = number("eps", kNonNegative).or_else(1e-5);
  return {
      {"batch_norm",
       batch_norm,
       {eps, number("momentum", kFraction).or_else(0.1), flag("sync", true), nested("init")}},
      {"layer_norm", layer_norm, {eps, flag("bias", true), nested("init")}},
      {"rms_norm", rms_norm, {number("eps", kNonNegative), nested("init")}},
  };
}

}  // namespace weft::nn
