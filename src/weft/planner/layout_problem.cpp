#include "weft/planner/layout_problem.hpp"

#include <cmath>
#include <limits>
#include <map>

namespace weft::planner {
namespace {

using Choices = std::vector<std::vector<Choice>>;  // by unit

constexpr double kInfinite = std::numeric_limits<double>::infinity();
// A flow among so many units that its table would be larger is priced pair by pair.
constexpr double kMostFlowEntries = 20'000;
constexpr double kMostJointWork = 500'000;
// Computing is taken to hide this share of the transfers that run in the background.
constexpr double kHidden = 0.7;

// The first is the one that ties go to.
std::vector<int> strands_for(const Outline::Unit& unit, const Grid& grid, int axis) {
  if (axis == grid.data && !unit.has_pins) return {unit.batch};
  std::vector<int> strands = unit.splittable;
  strands.insert(axis == grid.data ? strands.end() : strands.begin(), kNone);
  return strands;
}

// Each of `known` with every strand along an axis.
std::vector<Choice> vary(const std::vector<Choice>& known, const Outline::Unit& unit,
                         const Grid& grid, int axis) {
  std::vector<Choice> all;
  for (Choice choice : known) {
    for (const int strand : strands_for(unit, grid, axis)) {
      choice.at(axis) = strand;
      all.push_back(choice);
    }
  }
  return all;
}

std::vector<int> units_in(const std::vector<Outline::Passage>& passages) {
  std::vector<int> units;
  for (const Outline::Passage& passage : passages) {
    for (const int unit : {passage.from_unit, passage.to_unit}) {
      if (!contains(units, unit)) units.push_back(unit);
    }
  }
  return units;
}

// The sum over the units of the least `measure` of any of their options.
template <class Measure>
double sum_of_least(const std::vector<int>& sizes, const Measure& measure) {
  double sum = 0;
  for (int unit = 0; unit < length(sizes); ++unit) {
    double least = kInfinite;
    for (int option = 0; option < sizes[unit]; ++option)
      least = std::min(least, measure(unit, option));
    sum += least;
  }
  return sum;
}

}  // namespace

LayoutProblem::LayoutProblem(const Outline& outline, const Cluster& cluster, Grid grid,
                             int micro_batches)
    : outline_(outline),
      grid_(std::move(grid)),
      micro_batches_(micro_batches),
      pricer_(outline, cluster, grid_, micro_batches) {
  const int axes = length(grid_.axes);
  Choices joint;
  for (const Outline::Unit& unit : outline.units) {
    std::vector<Choice>& own = joint.emplace_back(1, Choice{kNone, kNone, kNone, kNone});
    for (int axis = 0; axis < axes; ++axis) own = vary(own, unit, grid_, axis);
    sizes_.push_back(length(own));
  }
  std::vector<Table> scopes;
  scopes.reserve(outline.flows.size());
  for (const Outline::Flow& flow : outline.flows) scopes.push_back({units_in(flow.passages)});
  in_turn_ = grid_.free_axes() > 1 && elimination_work(sizes_, scopes) > kMostJointWork;
  if (!in_turn_) {
    offer(joint);
    return;
  }
  // At first the free axes go together, as if they were one. Pins may tell them apart.
  Choices start = joint;
  const int last = grid_.data == axes - 1 ? axes - 2 : axes - 1;
  for (std::size_t u = 0; u < start.size(); ++u) {
    std::erase_if(start[u], [&](const Choice& choice) {
      bool differs = false;
      for (int a = 0; a < axes; ++a) differs |= a != grid_.data && choice.at(a) != choice.at(last);
      return differs && !outline.units[u].has_pins;
    });
  }
  offer(start);
  for (int turn = 0; turn < 2 * axes; ++turn) {
    if (turn % axes == grid_.data) continue;
    const std::vector<Choice> best = choices(solve({.zero = 1}).choices);
    Choices next;
    for (std::size_t u = 0; u < best.size(); ++u)
      next.push_back(vary({best[u]}, outline.units[u], grid_, turn % axes));
    offer(next);
  }
}

void LayoutProblem::offer(const Choices& choices) {
  options_.assign(choices.size(), {});
  for (std::size_t u = 0; u < choices.size(); ++u) {
    for (const Choice& choice : choices[u])
      options_[u].push_back(pricer_.lay_out(outline_.units[u], choice));
    sizes_[u] = length(choices[u]);
  }
  tables_.clear();
  flow_of_.clear();
}

Table LayoutProblem::flow_table(const Outline::Flow& flow,
                                const std::vector<Outline::Passage>& passages) const {
  struct Way {
    Spread from;
    Spread to;
    double seconds;
  };
  Table table{units_in(passages)};
  const auto place = [&](int unit) {
    return std::ranges::find(table.variables, unit) - table.variables.begin();
  };
  std::vector<std::vector<Way>> ways;  // by passage, and by the options at its two ends
  for (const Outline::Passage& p : passages) {
    std::vector<Way>& own = ways.emplace_back();
    for (const LaidOut& source : options_[p.from_unit]) {
      Spread from = source.made[p.tensor];
      if (flow.of_parameter) std::ranges::replace(from, kPartial, kWhole);
      for (const LaidOut& target : options_[p.to_unit]) {
        const Spread& to = target.reads[p.operation][p.slot];
        own.push_back(
            {from, to, pricer_.move_seconds(outline_.units[p.from_unit], p.tensor, from, to)});
      }
    }
  }
  const double times =
      static_cast<double>(flow.layers.size()) * (flow.of_parameter ? 1 : micro_batches_);
  std::vector<int> counter(table.variables.size(), 0);
  std::vector<const Way*> taken(passages.size());
  for (int carried = 0; carried >= 0;) {
    double seconds = 0;
    for (std::size_t i = 0; i < passages.size(); ++i) {
      const Outline::Passage& p = passages[i];
      const Way& way =
          ways[i][counter[place(p.from_unit)] * sizes_[p.to_unit] + counter[place(p.to_unit)]];
      taken[i] = &way;
      // Readers share a move, and like partial sums are added before theirs.
      bool shared = false;
      for (std::size_t j = 0; j < i && way.seconds > 0; ++j) {
        const bool same = passages[j].from_unit == p.from_unit && passages[j].tensor == p.tensor;
        shared |= taken[j]->from == way.from && taken[j]->to == way.to &&
                  (same || contains(way.from, kPartial));
      }
      if (!shared) seconds += way.seconds;
    }
    table.values.push_back(seconds * times);
    for (carried = length(counter) - 1; carried >= 0; --carried) {
      if (++counter[carried] < sizes_[table.variables[carried]]) break;
      counter[carried] = 0;
    }
  }
  return table;
}

void LayoutProblem::price_flows() const {
  if (!tables_.empty()) return;
  for (int f = 0; f < length(outline_.flows); ++f) {
    const Outline::Flow& flow = outline_.flows[f];
    double entries = 1;
    for (const int unit : units_in(flow.passages)) entries *= sizes_[unit];
    std::map<int, std::vector<Outline::Passage>> parts;
    for (const Outline::Passage& p : flow.passages)
      parts[entries <= kMostFlowEntries ? 0 : p.from_unit * length(sizes_) + p.to_unit].push_back(
          p);
    for (const auto& [key, passages] : parts) {
      tables_.push_back(flow_table(flow, passages));
      flow_of_.push_back(f);
    }
  }
}

bool LayoutProblem::recomputes(int unit, const Objective& objective) const {
  return objective.recompute && outline_.layers[outline_.units[unit].members[0]].region != kNone;
}

double LayoutProblem::own_bytes(int unit, int option, const Objective& objective) const {
  const Cost& cost = options_[unit][option].costs.at(objective.zero);
  const double held = recomputes(unit, objective) ? std::min(cost.boundary, cost.kept) : cost.kept;
  return (cost.lasting + objective.in_flight * held) * length(outline_.units[unit].members);
}

double LayoutProblem::own_value(int unit, int option, const Objective& objective) const {
  const Outline::Unit& own = outline_.units[unit];
  const LaidOut& laid_out = options_[unit][option];
  const Cost& cost = laid_out.costs.at(objective.zero);
  const double each = cost.forward * (recomputes(unit, objective) ? 2 : 1) + cost.backward;
  double seconds = each * micro_batches_ + cost.update + cost.last_background * (1 - kHidden);
  for (int a = 0; objective.model_parallel && own.has_products && a < length(grid_.axes); ++a) {
    // A penalty, as a unit may have nothing else to split.
    const int strand = laid_out.choice.at(a);
    if (a != grid_.data && (strand == kNone || strand == own.batch))
      seconds = (seconds + 1e-3) * 1e3;
  }
  return seconds * length(own.members) + objective.price * own_bytes(unit, option, objective);
}

Minimum LayoutProblem::solve(const Objective& objective) const {
  price_flows();
  std::vector<Table> tables = tables_;
  for (int unit = 0; unit < length(sizes_); ++unit) {
    Table& own = tables.emplace_back(std::vector{unit});
    for (int option = 0; option < sizes_[unit]; ++option)
      own.values.push_back(own_value(unit, option, objective));
  }
  Minimum minimum = minimise(sizes_, tables);
  minimum.exact = minimum.exact && !in_turn_;
  return minimum;
}

double LayoutProblem::value(const std::vector<int>& solution, const Objective& objective) const {
  price_flows();
  double sum = 0;
  for (const Table& table : tables_) sum += table.at(solution, sizes_);
  for (int unit = 0; unit < length(sizes_); ++unit)
    sum += own_value(unit, solution[unit], objective);
  return sum;
}

double LayoutProblem::lower_bound(const Objective& objective) const {
  return sum_of_least(sizes_,
                      [&](int unit, int option) { return own_value(unit, option, objective); });
}

double LayoutProblem::bytes(const std::vector<int>& solution, const Objective& objective) const {
  double sum = 0;
  for (int unit = 0; unit < length(sizes_); ++unit)
    sum += own_bytes(unit, solution[unit], objective);
  return sum;
}

double LayoutProblem::least_bytes(const Objective& objective) const {
  return sum_of_least(sizes_,
                      [&](int unit, int option) { return own_bytes(unit, option, objective); });
}

std::vector<Cost> LayoutProblem::layer_costs(const std::vector<int>& solution, int zero) const {
  price_flows();
  // What the inputs cost goes to the first layer.
  const auto in_model = [&](int layer) { return layer < outline_.model_layers ? layer : 0; };
  std::vector<Cost> costs(outline_.model_layers);
  for (int l = 0; l < length(outline_.layers); ++l) {
    const int unit = outline_.layers[l].unit;
    costs[in_model(l)].add(options_[unit][solution[unit]].costs.at(zero));
  }
  for (std::size_t t = 0; t < tables_.size(); ++t) {
    const Outline::Flow& flow = outline_.flows[flow_of_[t]];
    const double each = tables_[t].at(solution, sizes_) / length(flow.layers);
    for (const int layer : flow.layers) {
      Cost& cost = costs[in_model(layer)];
      if (flow.of_parameter) cost.update += each;
      if (!flow.of_parameter)
        (flow.forward ? cost.forward : cost.backward) += each / micro_batches_;
    }
  }
  return costs;
}

std::vector<double> LayoutProblem::crossing_bytes(const std::vector<int>& solution) const {
  std::vector<double> bytes(outline_.model_layers + 1, 0);
  for (int l = 0; l < outline_.model_layers; ++l) {
    const Outline::Layer& layer = outline_.layers[l];
    const LaidOut& laid_out = options_[layer.unit][solution[layer.unit]];
    for (const auto& [tensor, last_reader] : layer.results) {
      const double size = pricer_.bytes(outline_.units[layer.unit], tensor, laid_out.made[tensor]);
      for (int cut = l + 1; cut <= last_reader; ++cut) bytes[cut] += size;
    }
  }
  return bytes;
}

std::vector<Choice> LayoutProblem::choices(const std::vector<int>& solution) const {
  std::vector<Choice> chosen;
  chosen.reserve(solution.size());
  for (std::size_t unit = 0; unit < solution.size(); ++unit)
    chosen.push_back(options_[unit][solution[unit]].choice);
  return chosen;
}

}  // namespace weft::planner
