#include "weft/planner/workload.hpp"

#include <cmath>
#include <unordered_map>

#include "weft/ir/op.hpp"

namespace weft::planner {
namespace {

constexpr Index kLanes = 16;

// In additions.
double weight_of(Fn fn) {
  switch (fn) {
    case Fn::constant:
      return 0;
    case Fn::div:
    case Fn::sqrt:
      return 2;
    case Fn::exp:
    case Fn::log:
    case Fn::log1p:
    case Fn::expm1:
    case Fn::sigmoid:
    case Fn::tanh:
    case Fn::sin:
    case Fn::cos:
      return 4;
    case Fn::gelu:
    case Fn::gelu_slope:
    case Fn::gelu_tanh:
    case Fn::gelu_tanh_slope:
      return 7;
    default:
      return 1;
  }
}

double elements(const Shape& shape) { return static_cast<double>(volume(shape)); }

// How many elements of a map lie side by side in all its tensors, or are one element of some.
double run_length(const Call& call) {
  const Shape& shape = call.map.shape;
  const int ndim = length(shape);
  const auto is_channels_last = [&](const TensorSpec& t) { return t.channels_last; };
  std::vector<int> order;
  for (int d = ndim - 1; d >= 0; --d) order.push_back(d);
  if (ndim > 2 && (std::ranges::any_of(call.inputs, is_channels_last) ||
                   std::ranges::any_of(call.outputs, is_channels_last))) {
    std::rotate(order.begin(), order.end() - 2, order.end() - 1);
  }
  std::erase_if(order, [&](int d) { return shape[d] == 1; });
  const auto spans = [&](const TensorSpec& tensor, int d) {
    const int own = d - (ndim - length(tensor.shape));
    return own >= 0 && tensor.shape[own] > 1;
  };
  double run = 1;
  for (const int d : order) {
    const auto continues = [&](const TensorSpec& t) { return spans(t, d) == spans(t, order[0]); };
    if (!std::ranges::all_of(call.inputs, continues) ||
        !std::ranges::all_of(call.outputs, continues)) {
      break;
    }
    run *= static_cast<double>(shape[d]);
  }
  return std::max(run, 1.0);
}

double map_operations(const Call& call) {
  double each = 0;
  for (const MapStep& step : call.map.steps) each += weight_of(step.fn);
  for (const MapOutput& output : call.map.outputs) each += output.reduced ? 1 : 0;
  return each * elements(call.map.shape);
}

void count_copies(const Call& call, Terms& amounts) {
  const auto size = static_cast<double>(size_of(call.outputs[0].dtype));
  amounts[kRead] = 0;
  for (const StridedCopy& copy : call.copies) {
    Index run = 1;
    for (int pass = 0; pass < length(copy.shape); ++pass) {
      for (int d = 0; d < length(copy.shape); ++d) {
        if (copy.from_strides[d] == run && copy.to_strides[d] == run) run *= copy.shape[d];
      }
    }
    amounts[kRead] += elements(copy.shape) * size;
    amounts[kRows] += elements(copy.shape) / static_cast<double>(std::max<Index>(run, 1));
  }
}

// A tensor's elements, over those that lie side by side along its last dim in memory.
double rows_of(const TensorSpec& tensor) {
  if (tensor.shape.empty()) return 1;
  const Index row = tensor.channels_last ? tensor.shape[1] : tensor.shape.back();
  return elements(tensor.shape) / static_cast<double>(std::max<Index>(row, 1));
}

// Channels that do not fill a vector cost as much as a full one. The waste counts as rows.
double idle_lanes(const Call& call) {
  double padded = 1;
  for (const auto* side : {&call.inputs, &call.outputs}) {
    for (const TensorSpec& tensor : *side) {
      if (!tensor.channels_last) continue;
      const Index channels = tensor.shape[1];
      padded *=
          static_cast<double>(ceil_div(channels, kLanes) * kLanes) / static_cast<double>(channels);
    }
  }
  return padded - 1;
}

// Libraries have methods with fewer multiplications for dense windows of 3 x 3 on many channels.
bool has_small_windows(const Call& call) {
  if (!call.kernel.starts_with("conv")) return false;
  const TensorSpec& weight = call.kernel == "conv_grad_weight" ? call.outputs[0] : call.inputs[1];
  const Shape ones{1, 1};
  return call.attrs.list("stride") == ones && call.attrs.list("dilation") == ones &&
         weight.shape[2] == 3 && weight.shape[3] == 3 && weight.shape[0] % kLanes == 0 &&
         weight.shape[1] % kLanes == 0;
}

}  // namespace

Workload workload_of(const Call& call, const OpTable& ops) {
  if (call.kernel.empty() || call.kernel == "view") return {};
  if (call.kernel == "decide") return {.kind = call.kernel, .amounts = {1}};
  Workload load{.kind = call.kernel};
  Terms& amounts = load.amounts;
  amounts[kLaunch] = 1;
  for (const TensorSpec& t : call.inputs) amounts[kRead] += static_cast<double>(t.bytes());
  for (const TensorSpec& t : call.outputs) amounts[kWritten] += static_cast<double>(t.bytes());
  if (call.outputs[0].dtype == DType::f64) load.dtype = DType::f64;

  if (call.kernel == "map") {
    amounts[kWork] = map_operations(call);
    amounts[kRows] = amounts[kWork] / run_length(call);
  } else if (call.kernel == "copy") {
    count_copies(call, amounts);
  } else if (call.kernel == "update_rows") {
    // At most one row of each table for each row of the gradient.
    const TensorSpec& gradient = call.inputs[1];
    amounts[kWritten] = static_cast<double>(gradient.bytes() * length(call.outputs));
    amounts[kRead] = amounts[kWritten] + static_cast<double>(gradient.bytes());
    amounts[kWork] = 4 * elements(gradient.shape) * length(call.outputs);
  } else if (const double flops = flops_of(call, ops); flops > 0) {
    load.product = true;
    load.dtype = call.attrs.flag("bf16") ? DType::bf16 : call.inputs[0].dtype;
    amounts[kWork] = flops;
    amounts[kFused] = map_operations(call);
    amounts[kRows] =
        call.inputs[0].channels_last ? amounts[kWork] * idle_lanes(call) : rows_of(call.outputs[0]);
    if (call.attrs.has("transpose_a")) {
      load.kind += call.attrs.flag("transpose_a") ? ".t" : ".n";
      load.kind += call.attrs.flag("transpose_b") ? "t" : "n";
    } else if (has_small_windows(call)) {
      load.kind += ".3x3";
    }
  } else {
    amounts[kWork] = elements(call.outputs[0].shape);
    amounts[kRows] = rows_of(call.outputs[0]);
    // A look-up reads only the rows that it returns.
    if (call.kernel == "embedding") amounts[kRead] = amounts[kWritten];
  }
  load.kind.append(".").append(to_string(load.dtype));
  return load;
}

double missed_share(double distance, Index cache) {
  if (cache == 0) return 1;
  // No cache is fully associative, so misses begin before it is full and end after.
  return std::clamp(std::log2(4 * distance / static_cast<double>(cache)) / 4, 0.0, 1.0);
}

std::vector<Workload> workloads_of(const RankProgram& compiled, const OpTable& ops, Index cache) {
  const Program& program = compiled.program;
  std::vector<Workload> loads;
  loads.reserve(program.main.size());
  for (const Instruction& instruction : program.main) {
    const bool calls = instruction.kind == Instruction::Kind::call;
    loads.push_back(calls ? workload_of(instruction.call, ops) : Workload{});
    for (double& amount : loads.back().amounts) amount *= instruction.when.share;
  }
  // By place in memory, the bytes that had been touched when it was last. The first pass stands
  // for the step before.
  std::unordered_map<Index, double> last_touch;
  double touched = 0;
  for (int pass = 0; pass < 2; ++pass) {
    for (int i = 0; i < length(loads); ++i) {
      const Instruction& instruction = program.main[i];
      if (loads[i].kind.empty() && instruction.kind != Instruction::Kind::start) continue;
      Terms& amounts = loads[i].amounts;
      double whole = 0;
      double missed = 0;
      std::vector<Index> places;
      for (const auto* side : {&instruction.inputs, &instruction.outputs}) {
        for (const int t : *side) {
          const MemoryPlan::Place& place = compiled.memory.places[t];
          const Index key = place.state == kNone ? place.offset : -1 - place.state;
          const auto bytes = static_cast<double>(program.tensors[t].spec.bytes());
          whole += bytes;
          if (bytes == 0 || contains(places, key)) continue;
          missed += bytes * missed_share(touched - last_touch[key] + bytes, cache);
          places.push_back(key);
        }
      }
      const double used = loads[i].kind.empty() ? whole : amounts[kRead] + amounts[kWritten];
      for (const Index key : places) last_touch[key] = touched + used / 2;
      touched += used;
      if (!loads[i].kind.empty() && whole > 0) amounts[kMissed] = missed * used / whole;
    }
  }
  return loads;
}

Terms prices_of(const Workload& workload, const Cluster& cluster) {
  if (const auto found = cluster.kernels.find(workload.kind); found != cluster.kernels.end()) {
    return found->second;
  }
  const Device& device = cluster.device;
  Terms prices{};
  prices[kLaunch] = device.launch;
  prices[kWork] = 1 / (workload.product ? device.flops.at(workload.dtype) : device.element_rate);
  prices[kFused] = 1 / device.element_rate;
  prices[kRead] = prices[kWritten] = 1 / device.cache_bandwidth;
  prices[kMissed] = 1 / device.memory_bandwidth - 1 / device.cache_bandwidth;
  return prices;
}

double dot(const Terms& amounts, const Terms& prices) {
  double sum = 0;
  for (std::size_t term = 0; term < amounts.size(); ++term) sum += amounts[term] * prices[term];
  return sum;
}

}  // namespace weft::planner
