#include <algorithm>
#include <map>
#include <utility>

#include "weft/base/error.hpp"
#include "weft/kernels/map_plan.hpp"

namespace weft::kernels {
namespace {

using Kind = MapInstruction::Kind;

// Turns a program into instructions. Until registers are assigned, an argument is the index of the
// instruction that makes it.
class CodeWriter {
 public:
  CodeWriter(const Call& call, MapPlan& plan)
      : call_(call),
        plan_(plan),
        grid_(plan.grid),
        arithmetic_(arithmetic_of(call)),
        inputs_(length(call.inputs)),
        values_(call.inputs.size() + call.map.steps.size(), -1),
        full_(form_of([](int) { return true; })),
        innermost_(level_of([](int) { return true; })) {}

  void write() {
    plan_.in_place = 0;
    const std::vector<bool> live = find_live();
    // All loads come before any store, so only an input that is read in place can be overwritten.
    for (int i = 0; i < inputs_; ++i) {
      if (live[i]) values_[i] = load(i, false);
    }
    std::vector<int> verbatim(call_.outputs.size(), -1);
    for (int o = 0; o < length(verbatim); ++o) {
      if (is_verbatim(call_, o)) verbatim[o] = load(source_of(o), true);
    }
    for (int v = 0; v < length(values_); ++v) {
      if (v >= inputs_ && live[v]) values_[v] = compute(call_.map.steps[v - inputs_]);
      for (int o = 0; o < length(verbatim); ++o) {
        if (source_of(o) == v) finish(inputs_ + o, verbatim[o] >= 0 ? verbatim[o] : values_[v]);
      }
    }
    sort_by_level();
    find_hazards();
    assign_registers();
  }

 private:
  struct Line {
    MapInstruction instruction;
    // The innermost loop whose advance changes the value, or -1.
    int level;
    int last_reader = -1;
    bool outlives_block = false;
  };

  template <class Varies>
  Form form_of(const Varies& varies) const {
    const auto within = [&](int d) { return grid_.steps[d] > 1 && varies(d); };
    return (within(grid_.depth - 2) ? kByRow : 0) | (within(grid_.depth - 1) ? kByColumn : 0);
  }

  template <class Varies>
  int level_of(const Varies& varies) const {
    int d = grid_.depth - 1;
    while (d >= 0 && !(grid_.extents[d] > grid_.steps[d] && varies(d))) --d;
    return d;
  }

  int source_of(int output) const { return origin_of(call_, call_.map.outputs[output].source); }

  std::vector<bool> find_live() const {
    std::vector<bool> live(values_.size(), false);
    for (int o = 0; o < length(call_.outputs); ++o) {
      if (!is_verbatim(call_, o)) live.at(source_of(o)) = true;
    }
    for (int v = length(live) - 1; v >= inputs_; --v) {
      const MapStep& step = call_.map.steps[v - inputs_];
      for (int a = 0; live[v] && a < arity(step.fn); ++a) {
        require(step.args[a] >= 0 && step.args[a] < v, "a step reads only earlier registers");
        live[origin_of(call_, step.args[a])] = true;
      }
    }
    return live;
  }

  // Whether a block of the tensor looks just like a register of that form.
  bool is_like_register(int t, Form form) const {
    const MapTensor& tensor = plan_.tensors[t];
    const int last = grid_.depth - 1;
    const bool by_column = (form & kByColumn) != 0;
    return tensor.dtype == arithmetic_ && (!by_column || tensor.strides[last] == 1) &&
           ((form & kByRow) == 0 ||
            tensor.strides[last - 1] == (by_column ? grid_.steps[last] : 1));
  }

  int add(const MapInstruction& instruction, int level) {
    lines_.push_back({instruction, level});
    return length(lines_) - 1;
  }

  Form form(int line) const { return lines_[line].instruction.form; }

  int load(int input, bool verbatim) {
    const auto varies = [&](int d) { return verbatim || plan_.tensors[input].strides[d] != 0; };
    const Form loaded = form_of(varies);
    if (is_like_register(input, loaded)) plan_.in_place |= std::uint64_t{1} << input;
    return add({.kind = Kind::load, .form = loaded, .verbatim = verbatim, .tensor = input},
               level_of(varies));
  }

  int expand(int line, Form wanted) {
    if (form(line) == wanted) return line;
    const auto [entry, is_new] = expansions_.try_emplace({line, wanted}, -1);
    if (is_new) {
      entry->second = add(
          {.kind = Kind::expand, .form = wanted, .arg_forms = {form(line)}, .args = {line, -1, -1}},
          lines_[line].level);
    }
    return entry->second;
  }

  int compute(const MapStep& step) {
    MapInstruction instruction{.fn = step.fn, .value = step.value};
    const int count = arity(step.fn);
    int level = -1;
    for (int a = 0; a < count; ++a) {
      const int line = values_[origin_of(call_, step.args[a])];
      instruction.args[a] = line;
      instruction.form |= form(line);
      level = std::max(level, lines_[line].level);
    }
    for (int a = 0; a < count; ++a) {
      int& line = instruction.args[a];
      if (count != 2 || form(line) != 0) line = expand(line, instruction.form);
      if (a < 2) instruction.arg_forms[a] = form(line);
    }
    return add(instruction, level);
  }

  void finish(int tensor, int line) {
    const bool reduced = plan_.tensors[tensor].volume > 0;
    MapInstruction& maker = lines_[line].instruction;
    if (!reduced && maker.kind == Kind::compute && maker.tensor < 0 && maker.form == full_ &&
        lines_[line].level == innermost_ && is_like_register(tensor, full_)) {
      maker.tensor = tensor;
      return;
    }
    const bool verbatim = maker.verbatim;
    add({.kind = reduced ? Kind::reduce : Kind::store,
         .form = full_,
         .verbatim = verbatim,
         .args = {expand(line, full_), -1, -1},
         .tensor = tensor},
        innermost_);
  }

  // What changes least comes first, so that a block can skip it.
  void sort_by_level() {
    std::vector<Line> sorted;
    std::vector<int> moved_to(lines_.size());
    for (int level = -1; level < grid_.depth; ++level) {
      if (level >= 0) grid_.resume[level] = length(sorted);
      for (int l = 0; l < length(lines_); ++l) {
        if (lines_[l].level != level) continue;
        moved_to[l] = length(sorted);
        sorted.push_back(lines_[l]);
        for (int& arg : sorted.back().instruction.args) {
          if (arg < 0) continue;
          arg = moved_to[arg];
          sorted[arg].last_reader = moved_to[l];
          sorted[arg].outlives_block = sorted[arg].outlives_block || sorted[arg].level < level;
        }
      }
    }
    lines_ = std::move(sorted);
  }

  void find_hazards() {
    plan_.hazards.clear();
    for (const Line& line : lines_) {
      if (line.instruction.kind != Kind::load) continue;
      for (int l = 0; l < line.last_reader; ++l) {
        const int written = lines_[l].instruction.tensor;
        if (written >= inputs_)
          plan_.hazards.push_back({line.instruction.tensor, written - inputs_});
      }
    }
  }

  // The scratch memory that an instruction's result takes. An i64 may need that of two f32.
  Index room_for(const MapInstruction& instruction) const {
    const Index each = instruction.verbatim ? 2 : 1;
    if (instruction.form == 0) return each;
    return (ceil_div(each * block_elements(grid_), kRegisterSlack) + 1) * kRegisterSlack;
  }

  // The register that was freed last is taken first, as it is still in the cache.
  void take_register(MapInstruction& instruction) {
    const Index room = room_for(instruction);
    std::vector<int>& free = free_[room];
    if (free.empty()) {
      free.push_back(plan_.registers++);
      const Index alignment = std::min<Index>(room, kRegisterSlack);
      places_.push_back(ceil_div(plan_.scratch, alignment) * alignment);
      plan_.scratch = places_.back() + room;
    }
    instruction.result = free.back();
    instruction.place = places_[instruction.result];
    free.pop_back();
  }

  void free_register(const MapInstruction& instruction) {
    std::vector<int>& free = free_[room_for(instruction)];
    if (!contains(free, instruction.result)) free.push_back(instruction.result);
  }

  void free_arguments(int reader) {
    for (const int arg : lines_[reader].instruction.args) {
      if (arg >= 0 && lines_[arg].last_reader == reader && !lines_[arg].outlives_block) {
        free_register(plan_.instructions[arg]);
      }
    }
  }

  void assign_registers() {
    plan_.registers = 0;
    plan_.scratch = 0;
    plan_.instructions.clear();
    for (int l = 0; l < length(lines_); ++l) {
      MapInstruction instruction = lines_[l].instruction;
      for (int& arg : instruction.args) {
        if (arg >= 0) arg = plan_.instructions[arg].result;
      }
      // Only a function may overwrite its arguments, since it goes element by element.
      if (instruction.kind == Kind::compute) free_arguments(l);
      if (instruction.kind != Kind::store) {
        take_register(instruction);
        if (lines_[l].last_reader < 0) free_register(instruction);
      }
      if (instruction.kind != Kind::compute) free_arguments(l);
      plan_.instructions.push_back(instruction);
    }
    grid_.instructions = length(plan_.instructions);
  }

  const Call& call_;
  MapPlan& plan_;
  MapGrid& grid_;
  DType arithmetic_;
  int inputs_;
  std::vector<int> values_;  // the line that makes each register of the program
  Form full_;
  int innermost_;
  std::vector<Line> lines_;
  std::map<std::pair<int, Form>, int> expansions_;
  std::vector<Index> places_;               // of each register
  std::map<Index, std::vector<int>> free_;  // registers, by their room
};

}  // namespace

void write_instructions(const Call& call, MapPlan& plan) { CodeWriter(call, plan).write(); }

}  // namespace weft::kernels
