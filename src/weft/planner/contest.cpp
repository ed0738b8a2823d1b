#include "weft/planner/contest.hpp"

#include <limits>

#include "weft/base/names.hpp"
#include "weft/deck/deck.hpp"
#include "weft/ir/op.hpp"
#include "weft/partition/micro_batches.hpp"
#include "weft/planner/section.hpp"

namespace weft::planner {
namespace {

using Effort = Estimator::Effort;

// Data parallel is left only for more than this share of its time and so many seconds.
constexpr double kWorthwhileGain = 0.01;
constexpr double kWorthwhileSeconds = 1e-4;
// Runs have taken this much more memory than predicted, so the search leaves it free if it can.
constexpr double kMemoryMargin = 0.04;
// The Pricer's memory is corrected by that of real programs so many times at most.
constexpr int kCorrections = 4;
// Nodes of the graph times the finalists that are compiled.
constexpr int kFinalistNodes = 24'000;
constexpr double kInfinite = std::numeric_limits<double>::infinity();
// Of a model whose programs must be compiled at full length.
constexpr int kMostUnrolledMicroBatches = 16;

bool pins_a_parameter(const ParallelSettings& given, const Graph& model) {
  return std::ranges::any_of(model.nodes, [&](const Node& node) {
    const auto pins_it = [&](const ShardSpec& spec) {
      return matches(spec.pattern, node.attrs.text("name"));
    };
    return is_state(node) && std::ranges::any_of(given.shard, pins_it);
  });
}

// Whether data_parallel() keeps all that the section states.
bool allows_data_parallel(const ParallelSettings& given) {
  const SearchSpec& search = given.search;
  return !given.mesh && given.meshes.empty() && given.place.empty() && given.shard.empty() &&
         given.operands.empty() && !given.pipeline && !search.keeps_zero &&
         !search.keeps_micro_batches && !search.keeps_recompute;
}

class Contest {
 public:
  Contest(Estimator& estimator, const Subject& subject, int ranks, Index budget)
      : estimator_(estimator),
        subject_(subject),
        given_(estimator.deck().parallel),
        freedom_(subject.freedom),
        ranks_(ranks),
        budget_(budget) {}

  std::vector<Contender> run() && {
    if (allows_data_parallel(given_)) enter(data_parallel(given_, ranks_));
    // One rank has nothing to gain, except memory.
    if (ranks_ > 1 || !any_fits()) explore();
    put_in_order();
    return std::move(field_);
  }

 private:
  bool fits(const Contender& each) const { return each.estimate.peak.total() <= budget_; }
  bool any_fits() const { return least_seconds() < kInfinite; }

  const Contender& enter(const ParallelSettings& section) {
    const std::string text = to_yaml(section);
    for (const Contender& known : field_) {
      if (to_yaml(known.parallel) == text) return known;
    }
    const bool is_plain = text == to_yaml(data_parallel(given_, ranks_));
    return field_.emplace_back(section, estimator_.estimate(section, ranks_, Effort::quick),
                               is_plain);
  }

  ParallelSettings section_of(const Candidate& candidate) const {
    return section_for(candidate, subject_.outline, subject_.model, given_, estimator_.ops());
  }

  void explore() {
    if (!given_.meshes.empty()) return vary_settings();
    try {
      compile_finalists();
    } catch (const MicroBatchError&) {
      if (given_.search.keeps_micro_batches) throw;
      freedom_.micro_batches = 1;
      compile_finalists();
    }
  }

  // The Pricer's memory errs both ways. Budgets around the real one are therefore tried too, if the
  // graph is small or nothing has fitted.
  void compile_finalists() {
    Shortlist list(subject_.outline, estimator_.cluster(), given_, ranks_, freedom_);
    const int count = std::clamp(kFinalistNodes / length(subject_.graph.nodes), 3, 8);
    const bool is_small = count > 5;
    const auto try_share = [&](double share) {
      for (const Candidate& each : list.fastest(share * static_cast<double>(budget_), count))
        fit_to_budget(each);
    };
    if (is_small) {
      for (const Candidate& each : list.fastest(kInfinite, count)) enter(section_of(each));
      const auto seconds = [](const Contender& each) { return each.estimate.seconds(); };
      if (!field_.empty() && fits(std::ranges::min(field_, {}, seconds))) return;
    }
    try_share(1);
    if (is_small || !any_fits()) try_share(1.25);
    if (!any_fits()) try_share(0.8);
    if (any_fits()) return;
    for (const Candidate& each : list.leanest(is_small ? 3 * count : count)) {
      if (fits(enter(section_of(each)))) fit_to_budget(each);
    }
  }

  // Of the contenders that fit.
  double least_seconds() const {
    double least = kInfinite;
    for (const Contender& each : field_) {
      if (fits(each)) least = std::min(least, each.estimate.seconds());
    }
    return least;
  }

  // Enters a candidate, and solves its problem again if the real programs take too much memory, or
  // leave enough to go faster.
  void fit_to_budget(Candidate candidate) {
    const auto budget = static_cast<double>(budget_);
    for (int round = 1; round <= kCorrections; ++round) {
      const Estimate& estimate = enter(section_of(candidate)).estimate;
      const auto real = static_cast<double>(estimate.peak.total());
      if (real <= budget && (!candidate.is_constrained || real > 0.95 * budget)) return;
      const double target = candidate.bytes + budget * (1 - 0.005 * round) - real;
      const double scale = estimate.seconds() / candidate.seconds;
      const double limit = least_seconds() * (1 - kWorthwhileGain) / scale;
      std::optional<Candidate> next =
          best_candidate(*candidate.problem, candidate.strategy, target, limit);
      if (!next || next->seconds > limit) return;
      candidate = std::move(*next);
    }
  }

  // Layers on several meshes stay where they are and as their pins have them.
  void vary_settings() {
    ParallelSettings section = given_;
    section.search = data_parallel(given_, ranks_).search;
    const SearchSpec& kept = given_.search;
    std::vector<int> zeros{0, 1, 3};
    if (!freedom_.parameters) zeros.pop_back();
    if (kept.keeps_zero || given_.data.text.empty()) zeros = {given_.zero.stage};
    std::vector<std::vector<Mention>> regions{given_.recompute};
    if (!kept.keeps_recompute && subject_.outline.training) {
      regions.emplace_back();
      for (const std::string& name : subject_.outline.regions)
        regions.back().push_back({name, given_.where});
    }
    const bool may_split = !kept.keeps_micro_batches && freedom_.micro_batches > 1;
    const Index most = may_split ? std::min<Index>(estimator_.request().batch, 16) : 1;
    for (int count = 1; count <= most; count *= 2) {
      if (may_split) section.micro_batches = count;
      for (const int zero : zeros) {
        section.zero.stage = zero;
        for (const std::vector<Mention>& recompute : regions) {
          section.recompute = recompute;
          try {
            if (fits(enter(section))) break;
          } catch (const MicroBatchError&) {
            if (!may_split) throw;
            return;
          }
        }
      }
    }
  }

  // Puts the field in order. The first is estimated thoroughly, which may cost it its place.
  void put_in_order() {
    const auto standing = [&](const Contender& c) {
      const double seconds = c.estimate.seconds();
      const double head_start = std::max(kWorthwhileGain * seconds, kWorthwhileSeconds);
      return std::pair(fits(c) ? 0 : c.estimate.peak.total(),
                       seconds - (c.is_data_parallel ? head_start : 0));
    };
    for (std::vector<std::string> checked;;) {
      std::ranges::stable_sort(field_, {}, standing);
      Contender& first = field_.front();
      if (contains(checked, to_yaml(first.parallel))) break;
      checked.push_back(to_yaml(first.parallel));
      first.estimate = estimator_.estimate(first.parallel, ranks_);
    }
  }

  Estimator& estimator_;
  const Subject& subject_;
  const ParallelSettings& given_;
  Freedom freedom_;
  int ranks_;
  Index budget_;
  std::vector<Contender> field_;
};

}  // namespace

Subject::Subject(const Estimator& estimator)
    : model(build_model(estimator.deck(), estimator.request().batch, estimator.request().training,
                        estimator.ops())) {
  const Deck& deck = estimator.deck();
  const ParallelSettings& given = deck.parallel;
  graph = serial_graph(deck, estimator.ops(), {.shard = given.shard, .operands = given.operands},
                       estimator.request());
  outline = outline_of(graph, estimator.ops(), estimator.request().batch,
                       deck.train.precision == DType::bf16, given.recompute);
  const auto is_batch_norm = [](const Layer& layer) { return layer.op == "batch_norm"; };
  if (!estimator.builds_with_batch(2)) freedom.micro_batches = kMostUnrolledMicroBatches;
  if (outline.training && std::ranges::any_of(model.layers, is_batch_norm))
    freedom.micro_batches = 1;
  freedom.parameters = !pins_a_parameter(given, model);
  freedom.data_axis = !given.sum_gradients;
  for (const Outline::Unit& unit : outline.units) {
    for (const Outline::Operation& op : unit.operations)
      freedom.data_axis &= op.rule.only_by_data < 0;
  }
}

ParallelSettings data_parallel(const ParallelSettings& given, int ranks) {
  ParallelSettings plain = given;
  plain.data = {given.data.text.empty() ? "dp" : given.data.text, given.where};
  plain.mesh = {.axes = {{plain.data.text, ranks}}, .where = given.where};
  plain.meshes.clear();
  plain.shard.clear();
  plain.operands.clear();
  plain.place.clear();
  plain.zero = {};
  plain.pipeline.reset();
  plain.micro_batches = 1;
  plain.recompute.clear();
  plain.search = {.memory = given.search.memory, .memory_where = given.search.memory_where};
  return plain;
}

std::vector<Contender> hold_contest(Estimator& estimator, const Subject& subject, int ranks,
                                    Index budget) {
  const auto aim = static_cast<Index>((1 - kMemoryMargin) * static_cast<double>(budget));
  return Contest(estimator, subject, ranks, aim).run();
}

}  // namespace weft::planner
