// `if` and `while`, as regions (ir/regions.hpp) and the layers that open and close them.

#include <fmt/core.h>

#include <utility>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/deck/assembler.hpp"
#include "weft/ir/op.hpp"
#include "weft/nn/sequences.hpp"

namespace weft::deck {
namespace {

// (holds[, what holds around it]) -> 1 or 0. Its last `condition` node opens the region.
Val open_region(nn::LayerCall& call) {
  const Index batch = call.attrs.integer("batch");
  const Val given = call.real();
  const bool by_sample = given.ndim() > 0;
  if (by_sample && given.shape() != Shape{batch} && given.shape() != Shape{batch, 1}) {
    throw InputError(
        fmt::format("the condition must be one number or one for each sample, but has shape {}",
                    to_string(given.shape())));
  }
  const Val number = by_sample ? ops::reshape(given, {batch}) : given;
  Val holds = ops::apply(Fn::equal, {number, ops::scalar(number, 0)});
  if (!call.attrs.flag("negated")) holds = 1.0 - holds;
  if (by_sample && length(call.operands) > 1) holds = ops::where(call.real(1), holds, 0);
  const double share = call.attrs.number("share");
  if (!by_sample || batch > 1) return ops::condition(holds, share);
  // Factor rules lose track of a batch of one, whose region runs as a whole or not at all.
  return ops::reshape(ops::condition(ops::reshape(holds, {}), share), {1});
}

// (condition, where it holds, elsewhere). One number becomes one for each sample if the condition
// is.
Val close_region(nn::LayerCall& call) {
  const Val holds = call.real(0);
  const Val yes = call.real(1);
  const Val no = call.real(2);
  if (holds.ndim() == 0 || yes.ndim() == 0) return ops::apply(Fn::where, {holds, yes, no});
  if (yes.extent(0) != holds.extent(0)) {
    throw InputError(fmt::format("its condition is one for each sample, but a result has shape {}",
                                 to_string(yes.shape())));
  }
  return ops::apply(Fn::where, {nn::along(holds, 0, yes.ndim()), yes, no});
}

Val add_up(nn::LayerCall& call) {
  Val sum = call.real(0);
  for (int i = 1; i < length(call.operands); ++i) sum = sum + call.real(i);
  return sum;
}

const nn::LayerDef& closing() {
  static const nn::LayerDef def{"merge", close_region};
  return def;
}

}  // namespace

const nn::Fields* control_fields(const std::string& op) {
  using namespace nn::field;
  static const nn::Fields common{nested("op"), nested("name"), nested("in"), nested("with"),
                                 nested("condition").required()};
  static const nn::Fields branch = common + nn::Fields{nested("then").required(), nested("else")};
  static const nn::Fields loop =
      common +
      nn::Fields{nested("body").required(), integer("max", {.lo = 1, .hi = kMaxItems}).required()};
  if (op == "if") return &branch;
  return op == "while" ? &loop : nullptr;
}

Assembler::Condition Assembler::add_condition(const std::string& name, Val holds,
                                              const Attrs& attrs, const Item& item,
                                              const std::string& owner) {
  std::vector<Val> operands{holds};
  if (samples_) operands.push_back(samples_);
  const Val result = add_implied({"condition", open_region}, name, operands,
                                 Attrs(attrs).set("batch", extents_.batch), item.where(), owner);
  const Node& last = model_.graph.producer(result.id);
  return {last.op->name == "condition" ? result : builder_.val(last.inputs[0]), result};
}

std::string Assembler::described(const std::vector<Val>& values) const {
  return join(values, [&](Val x) { return first_names_.at(x.id); });
}

Val Assembler::add_if(const Item& item) {
  const Frame& frame = item.frame;
  const std::string name = item.name();
  const std::string owner = fmt::format("'{}' (if)", name);
  const Record use(item.tree, *control_fields("if"), frame.scope, owner);
  std::vector<Block> blocks{find_block(*use.given("then"), frame)};
  if (const Tree* other = use.given("else")) blocks.push_back(find_block(*other, frame));
  const Scope scope(use.given("with"), frame.scope);
  check_used(use, blocks, owner);
  const std::vector<Val> arguments = arguments_of(item, use, owner);
  const Val given = look_up(*use.given("condition"), frame, owner);
  identify(fmt::format("{}: if({})", name, first_names_.at(given.id)));

  Val holds;
  std::vector<std::vector<Val>> results{{}, arguments};
  for (int b = 0; b < length(blocks); ++b) {
    const std::string branch = b == 0 ? ".then." : ".else.";
    const Condition condition = add_condition(name + branch + "_active", b == 0 ? given : holds,
                                              {{"share", 0.5}, {"negated", b == 1}}, item, owner);
    if (b == 0) holds = condition.holds;
    const ValueId region = std::exchange(builder_.context.region, condition.region.id);
    const Val samples = std::exchange(samples_, holds.ndim() > 0 ? condition.holds : samples_);
    results[b] = add_copy(
        {&frame, scope, name + branch, item.shared_name() + branch, &blocks[b], arguments}, item);
    builder_.context.region = region;
    samples_ = samples;
  }
  if (results[0].size() > results[1].size() ||
      (blocks.size() > 1 && results[0].size() < results[1].size())) {
    use.refuse("then",
               fmt::format("has {} outputs, but {} {}", results[0].size(),
                           blocks.size() > 1 ? "'else' has"
                                             : "with no 'else' the inputs pass on, and there are",
                           results[1].size()));
  }
  std::vector<Val> merged;
  merged.reserve(results[0].size());
  for (int i = 0; i < length(results[0]); ++i) {
    if (results[0][i].shape() != results[1][i].shape()) {
      use.refuse("then",
                 fmt::format("gives shape {}, but where the condition fails the shape is {}",
                             to_string(results[0][i].shape()), to_string(results[1][i].shape())));
    }
    merged.push_back(add_implied(closing(), fmt::format("{}._result_{}", name, i),
                                 {holds, results[0][i], results[1][i]}, {}, item.where(), owner));
  }
  for (const std::vector<Val>& branch : results)
    identify(fmt::format("{}: gives {}", name, described(branch)));
  name_outputs(blocks[0], merged, name, scope, item.where());
  return merged[0];
}

Val Assembler::add_while(const Item& item) {
  const Frame& frame = item.frame;
  const std::string name = item.name();
  const std::string owner = fmt::format("'{}' (while)", name);
  const Record use(item.tree, *control_fields("while"), frame.scope, owner);
  const Block test = find_block(*use.given("condition"), frame);
  const Block body = find_block(*use.given("body"), frame);
  const Scope scope(use.given("with"), frame.scope);
  check_used(use, {test, body}, owner);
  std::vector<Val> carried = arguments_of(item, use, owner);
  std::vector<Val> results = carried;
  identify(fmt::format("{}: while({})", name, described(carried)));

  const ValueId region = builder_.context.region;
  const Val samples = samples_;
  const bool repeating = repeating_;
  std::vector<Val> rounds;
  Condition condition;
  // A round's condition is worked out in the region of the round before.
  for (Index round = 0;; ++round) {
    const std::string prefix = fmt::format("{}.{}.", name, round);
    const std::string shared = item.shared_name() + ".";
    const Val holds = add_copy(
        {&frame, scope, prefix + "condition.", shared + "condition.", &test, carried}, item)[0];
    condition = add_condition(prefix + "_active", holds, {{"share", 1.0}}, item, owner);
    identify(fmt::format("{}: goes on if {}", name, described({holds})));
    if (round == use.integer("max")) break;
    rounds.push_back(condition.holds);
    builder_.context.region = condition.region.id;
    if (holds.ndim() > 0) samples_ = condition.holds;
    const std::vector<Val> outputs =
        add_copy({&frame, scope, prefix, shared, &body, carried}, item);
    if (outputs.size() > carried.size()) {
      use.refuse("body", fmt::format("has {} outputs, but the loop carries {}", outputs.size(),
                                     carried.size()));
    }
    identify(fmt::format("{}: carries {}", name, described(outputs)));
    builder_.context.region = region;
    for (int i = 0; i < length(outputs); ++i) {
      if (outputs[i].shape() != carried[i].shape()) {
        use.refuse("body",
                   fmt::format("gives shape {} for a value of shape {}",
                               to_string(outputs[i].shape()), to_string(carried[i].shape())));
      }
      results[i] = add_implied(closing(), fmt::format("{}_carry_{}", prefix, i),
                               {condition.holds, outputs[i], results[i]}, {}, item.where(), owner);
      // The samples that are still in the loop agree on a single number, such as a count of rounds.
      carried[i] = outputs[i].ndim() == 0 ? outputs[i] : results[i];
    }
    builder_.context.region = condition.region.id;
    repeating_ = true;
  }
  builder_.context.region = region;
  samples_ = samples;
  repeating_ = repeating;
  add_implied({"add", add_up}, name + ".rounds", rounds, {}, item.where(), owner);
  add_implied({"add", add_up}, name + ".unfinished", {condition.holds}, {}, item.where(), owner);
  // Later layers are the same whatever the last round is.
  for (int i = 0; i < std::max(length(body.outputs), 1); ++i)
    first_names_[results[i].id] = fmt::format("{}[{}]", name, i);
  name_outputs(body, results, name, scope, item.where());
  return results[0];
}

}  // namespace weft::deck
