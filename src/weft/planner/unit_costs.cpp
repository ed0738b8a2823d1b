#include "weft/planner/unit_costs.hpp"

#include <cmath>
#include <limits>
#include <utility>

#include "weft/planner/estimate.hpp"

namespace weft::planner {
namespace {

using Kind = Collective::Kind;
using Operation = Outline::Operation;
using Unit = Outline::Unit;

// Ranks reach a collective this share of a mean layer's time apart. Charging for that keeps out the
// moves that would gain next to nothing.
constexpr double kLateness = 0.005;

constexpr Spread kAllWhole{kWhole, kWhole, kWhole, kWhole};

Spread reduced(Spread spread) {
  std::ranges::replace(spread, kPartial, kWhole);
  return spread;
}

template <class Predicate>
std::array<bool, kMaxAxes> axes_where(const Predicate& holds) {
  std::array<bool, kMaxAxes> axes{};
  for (int a = 0; a < kMaxAxes; ++a) axes[a] = holds(a);
  return axes;
}

Spread spread_of(const Outline::Slot& slot, const Choice& factors, bool is_output) {
  Spread spread = kAllWhole;
  for (int a = 0; a < kMaxAxes; ++a) {
    if (factors[a] == kNone) continue;
    const int dim = dim_of(slot.dims, factors[a]);
    spread[a] = dim < 0 && is_output ? kPartial : dim;
  }
  return spread;
}

// A partial operand goes through a linear op unreduced, as in sharding/partials.cpp.
void pass_partials(const Unit& unit, const Operation& op, const std::vector<Spread>& made,
                   const Choice& factors, std::vector<Spread>& slots) {
  if (op.linearity == Linearity::none) return;
  const auto size = [&](int slot) { return volume(unit.tensors[op.slots[slot].tensor].shape); };
  const bool jointly = op.linearity == Linearity::jointly;
  Spread passed = kAllWhole;
  for (int i = 0; i < (jointly || op.linearity == Linearity::either ? op.inputs : 1); ++i) {
    const Outline::Tensor& tensor = unit.tensors[op.slots[i].tensor];
    const Spread& from = made[op.slots[i].tensor];
    bool passes = tensor.producer != kNone && tensor.reads == 1 && contains(from, kPartial) &&
                  reduced(from) == slots[i] && size(op.inputs) <= size(i);
    for (int a = 0; a < kMaxAxes; ++a)
      passes = passes && (from[a] != kPartial || factors[a] == kNone);
    if (passes) passed = from;
    if (!passes && jointly && op.role == Role::forward && size(i) == size(op.inputs)) return;
  }
  for (int a = 0; a < kMaxAxes; ++a) {
    if (passed[a] != kPartial) continue;
    slots[op.inputs][a] = kPartial;
    for (int i = 0; i < op.inputs; ++i) {
      if (made[op.slots[i].tensor][a] == kPartial) slots[i][a] = kPartial;
    }
  }
}

}  // namespace

void Cost::add(const Cost& other) {
  for (const auto member :
       {&Cost::forward, &Cost::backward, &Cost::forward_background, &Cost::backward_background,
        &Cost::last_background, &Cost::update, &Cost::lasting, &Cost::kept, &Cost::boundary}) {
    this->*member += other.*member;
  }
  working = std::max(working, other.working);
}

double exposed(double background, double computing) {
  return std::max(0.0, background - 0.9 * computing);
}

Pricer::Pricer(const Outline& outline, const Cluster& cluster, const Grid& grid, int micro_batches)
    : outline_(outline),
      cluster_(cluster),
      grid_(grid),
      micro_batches_(micro_batches),
      rows_(ceil_div(outline.batch, micro_batches)),
      map_prices_(prices_of({.kind = "map.f32"}, cluster)) {
  double serial = 0;
  for (const Unit& unit : outline.units) {
    for (const Operation& op : unit.operations) {
      if (op.load.product)
        serial += dot(op.load.amounts, prices_of(op.load, cluster)) * length(unit.members);
    }
  }
  lateness_ = kLateness * serial / parts(axes_where([](int) { return true; })) / micro_batches /
              outline.model_layers;
}

double Pricer::extent(Index size, bool is_batch, int parts) const {
  if (is_batch) size = ceil_div(size * rows_, outline_.batch);
  return static_cast<double>(ceil_div(size, parts));
}

int Pricer::parts(const Axes& axes) const {
  int count = 1;
  for (int a = 0; a < length(grid_.axes); ++a) count *= axes[a] ? grid_.axes[a].size : 1;
  return count;
}

double Pricer::bytes(const Unit& unit, int tensor, const Spread& spread) const {
  const Outline::Tensor& whole = unit.tensors[tensor];
  double total = whole.element_bytes;
  for (int d = 0; d < length(whole.shape); ++d) {
    total *= extent(whole.shape[d], unit.batch != kNone && whole.strands[d] == unit.batch,
                    parts(axes_where([&](int a) { return spread[a] == d; })));
  }
  return total;
}

TransferTime Pricer::transfer(Kind kind, double bytes, const Axes& axes) const {
  Reach reach{parts(axes)};
  if (reach.members == 1) return {};
  for (int a = 0; a < length(grid_.axes); ++a) {
    const Grid::Axis& axis = grid_.axes[a];
    if (axes[a])
      reach.per_node *= std::clamp(cluster_.devices_per_node / axis.stride, 1, axis.size);
  }
  return transfer_time(kind, bytes, reach, cluster_);
}

TransferTime Pricer::hand_over(double bytes) const {
  const bool near = grid_.pipeline.stride * grid_.pipeline.size <= cluster_.devices_per_node;
  return transfer_time(Kind::exchange, bytes, {2, near ? 2 : 1}, cluster_);
}

double Pricer::copy_seconds(double bytes) const {
  const double missed = 2 * bytes * missed_share(4 * bytes, cluster_.device.cache);
  return dot({1, 0, 0, 0, bytes, bytes, missed}, map_prices_);
}

double Pricer::move_seconds(const Unit& unit, int tensor, Spread from, const Spread& to) const {
  if (from == to) return 0;
  double seconds = 0;
  // Moves along the axes that meet a condition. Pieces of any dim but the first are packed.
  const auto move = [&](Kind kind, const auto& applies) {
    const Axes axes = axes_where(applies);
    if (parts(axes) == 1) return;
    const double before = bytes(unit, tensor, from);
    bool packs = false;
    for (int a = 0; a < kMaxAxes; ++a) {
      if (!axes[a]) continue;
      packs = packs || from[a] > 0 || to[a] > 0;
      from[a] = to[a];
    }
    const double larger = std::max(before, bytes(unit, tensor, from));
    seconds +=
        lateness_ + transfer(kind, larger, axes).total() + (packs ? copy_seconds(larger) : 0);
  };
  move(Kind::reduce_scatter, [&](int a) { return from[a] == kPartial && to[a] >= 0; });
  move(Kind::all_reduce, [&](int a) { return from[a] == kPartial && to[a] == kWhole; });
  move(Kind::all_to_all, [&](int a) { return from[a] >= 0 && to[a] >= 0 && from[a] != to[a]; });
  move(Kind::all_gather, [&](int a) { return from[a] >= 0 && to[a] < 0; });
  return from == to ? seconds : seconds + copy_seconds(bytes(unit, tensor, to));
}

bool Pricer::is_pinned(const Operation& op) const {
  const auto is_known = [&](const std::string& name) {
    return std::ranges::count(grid_.mesh.axes, name, &MeshSpec::Axis::name) > 0;
  };
  return op.pin != nullptr &&
         (!op.pin->optional || std::ranges::all_of(op.pin->dims, [&](auto& axes) {
           return std::ranges::all_of(axes, is_known);
         }));
}

// For each axis, the factor that the op splits along it.
Choice Pricer::factors_of(const Unit& unit, const Operation& op, const Choice& choice) const {
  Choice factors{kNone, kNone, kNone, kNone};
  const bool pinned = is_pinned(op);
  for (int a = 0; a < length(grid_.axes); ++a) {
    int& factor = factors[a];
    for (int d = 0; pinned && d < std::min(length(op.pin->dims), length(op.slots.back().dims));
         ++d) {
      if (contains(op.pin->dims[d], grid_.axes[a].name)) factor = op.slots.back().dims[d].factor;
    }
    if (pinned || choice[a] == kNone) continue;
    const auto found = std::ranges::find(op.strands, choice[a]);
    if (found != op.strands.end()) {
      factor = static_cast<int>(found - op.strands.begin());
    } else if (op.rule.refuge >= 0 &&
               contains(unit.tensors[op.slots[0].tensor].strands, choice[a])) {
      factor = op.rule.refuge;
    }
    if (factor == op.rule.only_in_time || (factor == op.rule.only_by_data && a != grid_.data))
      factor = kNone;
  }
  return factors;
}

double Pricer::kernel_seconds(const Unit& unit, const Operation& op, const Choice& factors,
                              const std::vector<Spread>& slots) const {
  if (op.load.kind.empty() || op.is_generated) return 0;
  double share = 1;
  for (int f = 0; f < length(op.rule.factors); ++f) {
    const Index size = op.rule.factors[f];
    share *= extent(size, op.strands[f] == unit.batch,
                    parts(axes_where([&](int a) { return factors[a] == f; }))) /
             static_cast<double>(size);
  }
  Terms amounts{0, op.load.amounts[kWork] * share, 0, op.load.amounts[kRows] * share};
  for (int s = 0; s < length(op.slots); ++s) {
    const Outline::Slot& slot = op.slots[s];
    if (slot.traffic == 0) continue;
    const double moved =
        bytes(unit, slot.tensor, slots[s]) / unit.tensors[slot.tensor].element_bytes * slot.traffic;
    amounts[s < op.inputs ? kRead : kWritten] += moved;
    amounts[kMissed] += moved * (slot.old ? 1 : missed_share(4 * moved, cluster_.device.cache));
    if (s >= op.inputs) amounts[kLaunch] = 1;
  }
  return dot(amounts, prices_of(op.load, cluster_));
}

// What a read costs beyond a change of axes: halos, and boundaries that do not coincide.
double Pricer::fetch_seconds(const Unit& unit, const Operation& op, int slot, const LaidOut& so_far,
                             const Choice& factors) const {
  const Spread& read = so_far.reads.back()[slot];
  const int tensor = op.slots[slot].tensor;
  double seconds = 0;
  for (int d = 0; d < length(op.slots[slot].dims); ++d) {
    const DimRule& dim = op.slots[slot].dims[d];
    const Axes axes = axes_where([&](int a) { return read[a] == d && factors[a] == dim.factor; });
    const int count = parts(axes);
    if (count == 1) continue;
    double share = 0;
    if (dim.window) {
      share = static_cast<double>(std::max<Index>(dim.window->span - dim.window->stride, 0)) /
              extent(unit.tensors[tensor].shape[d], false, count);
    } else if (dim.scale > 1 && op.rule.factors[dim.factor] % count != 0) {
      share = 0.5;
    }
    const double local = bytes(unit, tensor, read);
    if (share > 0)
      seconds += transfer(Kind::exchange, local * share, axes).total() + copy_seconds(local);
  }
  return seconds;
}

Cost Pricer::parameter_cost(const Unit& unit, const Outline::Parameter& parameter,
                            const LaidOut& laid_out, const Axes& summed, int zero) const {
  const Spread& spread = laid_out.made[parameter.tensor];
  const double whole = bytes(unit, parameter.tensor, spread);
  if (parameter.rows_read > 0) {
    // The gradients of all look-ups are gathered, and each rank applies those of its rows.
    Spread by_features = spread;
    std::ranges::replace(by_features, 0, kWhole);
    const double read = bytes(unit, parameter.tensor, by_features) * parameter.rows_read /
                        static_cast<double>(unit.tensors[parameter.tensor].shape[0]);
    if (!parameter.is_trained) return {.lasting = whole};
    return {.update = transfer(Kind::all_gather, read, summed).total() +
                      (2 + parameter.moments) * copy_seconds(read),
            .lasting = whole * (1 + parameter.moments) + 2 * read};
  }
  const Axes spreading =
      axes_where([&](int a) { return zero > 0 && a == grid_.zero && spread[a] == kWhole; });
  const double shard = whole / parts(spreading);
  const bool accumulates = micro_batches_ > 1;
  Cost cost{.lasting = zero == 3 ? shard : whole * (parameter.is_rounded ? 1.5 : 1)};
  const TransferTime gather = transfer(Kind::all_gather, whole, spreading);
  if (zero == 3) {
    cost.forward = gather.busy;
    cost.forward_background = gather.background;
    if (outline_.training) {
      cost.backward = gather.busy;
      cost.backward_background = gather.background;
    }
    cost.working = 2 * (whole - shard);
  }
  if (parameter.is_rounded) (zero == 3 ? cost.forward : cost.update) += copy_seconds(whole);
  if (!parameter.is_trained) return cost;

  const Axes scattered = axes_where([&](int a) { return summed[a] && spreading[a]; });
  const Axes others = axes_where([&](int a) { return summed[a] && !spreading[a]; });
  TransferTime scatter = transfer(Kind::reduce_scatter, whole, scattered);
  const TransferTime sum = transfer(Kind::all_reduce, shard, others);
  // The second reduction waits for the first at once.
  if (parts(others) > 1) scatter = {scatter.total()};
  const bool scatters_early = zero >= 2 || !accumulates;
  (zero >= 2 ? cost.backward : cost.update) += scatter.busy + sum.busy;
  if (zero < 2) cost.last_background += scatter.background + sum.background;
  // Gathers and reductions run side by side.
  if (zero >= 2)
    cost.backward_background =
        std::max(cost.backward_background, scatter.background + sum.background);
  const double gradient = scatters_early ? shard : whole;
  if (accumulates) cost.backward += 1.5 * copy_seconds(gradient);
  // The gradient is read for its norm, and again with the weight and the moments.
  const double read = shard * (3 + parameter.moments);
  const double written = shard * (1 + parameter.moments);
  const double work = parameter.operations * shard / unit.tensors[parameter.tensor].element_bytes;
  cost.update +=
      dot({2, work, 0, 0, read, written, read}, map_prices_) + (zero == 3 ? 0 : gather.total());
  cost.lasting += gradient + shard * parameter.moments;
  if (accumulates || shard < whole) cost.working += whole;
  return cost;
}

LaidOut Pricer::lay_out(const Unit& unit, const Choice& choice) const {
  LaidOut result{choice, std::vector<Spread>(unit.tensors.size(), kAllWhole)};
  Cost cost;
  std::vector<std::pair<int, Spread>> moved;
  std::vector<Axes> summed(unit.tensors.size());  // over which its gradient is partial
  std::vector<Spread> slots;
  for (const Operation& op : unit.operations) {
    const Choice factors = factors_of(unit, op, choice);
    slots.clear();
    for (int s = 0; s < length(op.slots); ++s)
      slots.push_back(spread_of(op.slots[s], factors, s >= op.inputs));
    pass_partials(unit, op, result.made, factors, slots);
    result.reads.emplace_back(slots.begin(), slots.begin() + op.inputs);
    double& seconds = op.role == Role::forward ? cost.forward : cost.backward;
    seconds += kernel_seconds(unit, op, factors, slots);
    for (int s = 0; s < length(op.slots); ++s) {
      const int t = op.slots[s].tensor;
      const Outline::Tensor& tensor = unit.tensors[t];
      const double local = bytes(unit, t, slots[s]);
      if (!tensor.is_state && !op.slots[s].old && op.slots[s].traffic > 0 &&
          contains(tensor.strands, unit.batch)) {
        cost.working = std::max(cost.working, 3 * local);
      }
      if (s >= op.inputs) {
        result.made[t] = slots[s];
        continue;
      }
      cost.kept += local / tensor.element_bytes * op.slots[s].kept;
      seconds += fetch_seconds(unit, op, s, result, factors);
      for (int a = 0; a < kMaxAxes && op.role == Role::forward; ++a)
        summed[t][a] = summed[t][a] || (choice[a] != kNone && choice[a] == unit.batch) ||
                       (factors[a] != kNone && slots[s][a] < 0);
      if (contains(moved, std::pair(t, slots[s]))) continue;
      moved.emplace_back(t, slots[s]);
      if (op.role == Role::forward) cost.boundary += local * tensor.boundary;
      if (tensor.producer == kNone || unit.operations[tensor.producer].is_generated) continue;
      seconds += move_seconds(unit, t, result.made[t], slots[s]);
      const Pin* pin = unit.operations[tensor.producer].pin;
      if (pin != nullptr && pin->forced && op.role == Role::forward && result.made[t] != slots[s])
        seconds = std::numeric_limits<double>::infinity();
    }
  }
  // Each micro-batch has its own instructions, and the inputs of all are there from the start.
  auto each = static_cast<double>(kBytesPerTensor * length(unit.operations));
  if (unit.members[0] >= outline_.model_layers)
    each += (1 + kBatchesInFlight) * bytes(unit, 0, result.made[0]);
  cost.lasting = each * micro_batches_;
  for (int zero = 0; zero < length(result.costs); ++zero) {
    Cost& total = result.costs.at(zero) = cost;
    for (const Outline::Parameter& parameter : unit.parameters) {
      const Cost own = parameter_cost(unit, parameter, result, summed[parameter.tensor], zero);
      total.add(own);
      total.working = std::max(total.working, cost.working + own.working);
    }
    total.forward += exposed(std::exchange(total.forward_background, 0), cost.forward);
    total.backward += exposed(std::exchange(total.backward_background, 0), cost.backward);
  }
  return result;
}

}  // namespace weft::planner
