#include "weft/passes/cheap_maps.hpp"

#include <algorithm>
#include <optional>
#include <set>

#include "weft/ops/lower.hpp"
#include "weft/passes/map_algebra.hpp"
#include "weft/passes/results.hpp"

namespace weft {
namespace {

// About as many of the quickest steps as take the time of one pass over memory.
constexpr int kMaxSteps = 8;
// An operand that is this many times smaller than a result costs little to read or to keep.
constexpr Index kSmallRatio = 8;

bool is_cheap(const MapProgram& map) {
  const std::vector<Fn> quick{Fn::neg,   Fn::add,  Fn::sub,   Fn::mul, Fn::maximum,
                              Fn::equal, Fn::less, Fn::where, Fn::relu};
  int steps = 0;
  for (const MapStep& step : map.steps) {
    if (step.fn == Fn::constant || step.fn == Fn::copy) continue;
    if (!contains(quick, step.fn)) return false;
    ++steps;
  }
  return steps <= kMaxSteps;
}

class Repeater {
 public:
  Repeater(Program& program, const PassSwitches& switches)
      : program_(program),
        main_(program.main),
        switches_(switches),
        readers_(program.tensors.size()),
        kept_(program.tensors.size(), false) {
    for (const int t : results_of(program)) kept_[t] = true;
    for (int i = 0; i < length(main_); ++i) {
      for (const int t : main_[i].inputs) readers_[t].insert(i);
    }
  }

  void run() {
    for (int p = 0; p < length(main_); ++p) {
      if (!main_[p].is("map")) continue;
      for (const int t : std::vector(main_[p].outputs)) consider(p, t);
    }
    std::erase_if(main_, [](const Instruction& i) { return i.is("map") && i.outputs.empty(); });
  }

 private:
  const TensorSpec& spec(int t) const { return program_.tensors[t].spec; }

  bool is_small(int operand, int result) const {
    return kSmallRatio * spec(operand).bytes() <= spec(result).bytes();
  }

  DType arithmetic_of(const Instruction& map) const {
    const auto wide = [&](int t) { return spec(t).dtype == DType::f64; };
    const bool f64 =
        std::ranges::any_of(map.inputs, wide) || std::ranges::any_of(map.outputs, wide);
    return f64 ? DType::f64 : DType::f32;
  }

  // The steps that make t, if they are cheap and give just what is stored.
  std::optional<Instruction> recipe_of(const Instruction& producer, int t) const {
    if (arithmetic_of(producer) != spec(t).dtype) return std::nullopt;
    Instruction recipe = restrict_to(producer, [&](int output) { return output == t; });
    const auto transposed = [&](int operand) {
      return spec(operand).shape == spec(t).shape && !same_order(spec(operand), spec(t));
    };
    if (recipe.call.map.outputs[0].reduced || !is_cheap(recipe.call.map) ||
        std::ranges::any_of(recipe.inputs, transposed)) {
      return std::nullopt;
    }
    return recipe;
  }

  // The reader with the recipe in it. An update must not read state that another has replaced.
  std::optional<Instruction> with_recipe(const Instruction& recipe, const Instruction& reader) {
    if (!may_fuse(recipe, reader, switches_) || reader.role == Role::update ||
        is_replicated_sum(reader)) {
      return std::nullopt;
    }
    Instruction merged = compose(recipe, reader, [](int /*tensor*/) { return false; });
    const DType dtype = spec(recipe.outputs[0]).dtype;
    if (!fits_cache(merged) || arithmetic_of(reader) != dtype || arithmetic_of(merged) != dtype) {
      return std::nullopt;
    }
    return merged;
  }

  // A reader that has the large operands anyway always gains. The others gain if t need then not
  // be stored, and the operands that they read in its place are together no larger.
  void consider(int p, int t) {
    const std::optional<Instruction> recipe = recipe_of(main_[p], t);
    if (!recipe) return;
    struct Offer {
      int reader;
      Instruction merged;
      bool reads_more = false;
    };
    std::vector<Offer> offers;
    std::set<int> more;
    for (const int reader : readers_[t]) {
      std::optional<Instruction> merged = with_recipe(*recipe, main_[reader]);
      if (!merged) continue;
      Offer& offer = offers.emplace_back(Offer{reader, std::move(*merged)});
      for (const int operand : recipe->inputs) {
        if (is_small(operand, t) || contains(main_[reader].inputs, operand)) continue;
        offer.reads_more = true;
        more.insert(operand);
      }
    }
    Index bytes = 0;
    for (const int operand : more) bytes += spec(operand).bytes();
    const bool drops = !kept_[t] && offers.size() == readers_[t].size() && bytes <= spec(t).bytes();
    for (Offer& offer : offers) {
      if (drops || !offer.reads_more) replace(offer.reader, std::move(offer.merged));
    }
    if (drops) replace(p, restrict_to(main_[p], [&](int output) { return output != t; }));
  }

  void replace(int i, Instruction instruction) {
    for (const int t : main_[i].inputs) readers_[t].erase(i);
    main_[i] = std::move(instruction);
    program_.refresh(main_[i]);
    for (const int t : main_[i].inputs) readers_[t].insert(i);
  }

  Program& program_;
  std::vector<Instruction>& main_;
  const PassSwitches& switches_;
  std::vector<std::set<int>> readers_;  // by tensor, as is the next
  std::vector<bool> kept_;
};

}  // namespace

void repeat_cheap_maps(Program& program, const PassSwitches& switches) {
  Repeater(program, switches).run();
}

}  // namespace weft
