#include "weft/kernels/cpu/strip_code.hpp"

#include <algorithm>

#include "weft/base/error.hpp"

namespace weft::kernels {
namespace {

using Kind = MapLine::Kind;

constexpr int code_of(StripOp op) { return static_cast<int>(op); }

class StripWriter {
 public:
  StripWriter(const MapPlan& plan, Index strip, Index element_bytes)
      : plan_(plan),
        lines_(plan.lines),
        strip_(strip),
        element_bytes_(element_bytes),
        values_(lines_.size()) {
    code_.scratch = ceil_div(plan.scratch, kRegisterSlack) * kRegisterSlack;
  }

  StripCode write() && {
    defer_products();
    for (int l = 0; l < length(lines_); ++l) choose_step(l);
    for (int l = 0; l < length(lines_); ++l) give_slots(l);
    require(length(code_.places) <= kMaxStripSlots, "a map has at most kMaxStripSlots live values");
    find_hazards();
    spread_prefetches();
    return std::move(code_);
  }

 private:
  // A line's step names lines until it is given slots.
  struct Value {
    StripStep step;
    int last_reader = -1;  // of those that read it from memory
    int home = -1;         // a line that writes it, whose memory it can be read from
    int slot = -1;
    bool temporary = false;
    bool deferred = false;  // a product that the step of its only reader computes
  };

  bool is_bf16(const MapLine& line) const {
    return line.tensor >= 0 && plan_.tensors[line.tensor].dtype == DType::bf16;
  }

  bool is_scalar(int line) const { return lines_[line].kind == Kind::scalar; }

  // Whether a line multiplies a strip that is in memory anyway by a scalar.
  bool is_scaled_read(int l) const {
    const MapLine& line = lines_[l];
    if (line.kind != Kind::compute || line.fn != Fn::mul) return false;
    const int side = is_scalar(line.args[0]) ? 1 : 0;
    const MapLine& strip = lines_[line.args[side]];
    return is_scalar(line.args[1 - side]) && strip.kind == Kind::read && !is_bf16(strip);
  }

  // The other term of the sum can then stay in the accumulator.
  void defer_products() {
    std::vector<int> readers(lines_.size(), 0);
    for (const MapLine& line : lines_) {
      for (const int arg : line.args) {
        if (arg >= 0) ++readers[arg];
      }
    }
    for (const MapLine& line : lines_) {
      if (line.kind != Kind::compute || (line.fn != Fn::add && line.fn != Fn::sub)) continue;
      const auto [early, late] = std::minmax(line.args[0], line.args[1]);
      if (is_scalar(early) || is_scalar(late)) continue;
      for (const int term : {late, early}) {
        values_[term].deferred = readers[term] == 1 && is_scaled_read(term);
        if (values_[term].deferred) break;
      }
    }
  }

  void hold(int line, StripStep& step) const {
    if (held_ != line) step.load = line;
  }

  StripStep unary_step(const MapLine& line) const {
    const StripOp op = line.fn == Fn::neg    ? StripOp::neg
                       : line.fn == Fn::relu ? StripOp::relu
                       : line.fn == Fn::sqrt ? StripOp::sqrt
                                             : StripOp::function;
    if (op == StripOp::function) return {.op = code_of(op), .fn = line.fn, .a = line.args[0]};
    StripStep step{code_of(op)};
    hold(line.args[0], step);
    return step;
  }

  // The deferred product is argument `side`.
  StripStep scaled_step(const MapLine& line, int side) const {
    const MapLine& product = lines_[line.args[side]];
    const int scalar = is_scalar(product.args[0]) ? 0 : 1;
    const StripOp subtracts = side == 0 ? StripOp::scaled_sub : StripOp::sub_scaled;
    StripStep step{.op = code_of(line.fn == Fn::add ? StripOp::add_scaled : subtracts),
                   .a = product.args[1 - scalar],
                   .b = product.args[scalar]};
    hold(line.args[1 - side], step);
    return step;
  }

  StripStep binary_step(const MapLine& line) const {
    const int left = line.args[0];
    const int right = line.args[1];
    if (values_[left].deferred) return scaled_step(line, 0);
    if (values_[right].deferred) return scaled_step(line, 1);
    StripStep step{code_of(StripOp::square)};
    const bool holds_right = right == held_ || is_scalar(left);
    hold(holds_right ? right : left, step);
    if (line.fn == Fn::mul && left == right) return step;
    step.a = holds_right ? left : right;
    const Side scalar = holds_right ? Side::left_scalar : Side::right_scalar;
    const Side strip = holds_right ? Side::left : Side::right;
    step.op = binary_op(line.fn, is_scalar(step.a) ? scalar : strip);
    return step;
  }

  StripStep choice_step(const MapLine& line) const {
    const auto [condition, yes, no] = line.args;
    if (is_scalar(no) && condition == held_) {
      return {.op = code_of(StripOp::take_or_fill), .a = yes, .b = no};
    }
    StripStep step{.op = code_of(StripOp::keep), .a = condition, .b = no};
    if (is_scalar(condition)) step.op = code_of(StripOp::gate);
    if (is_scalar(no)) step.op = code_of(StripOp::keep_or_fill);
    hold(yes, step);
    return step;
  }

  void choose_step(int l) {
    const MapLine& line = lines_[l];
    StripStep& step = values_[l].step;
    const int arg = line.args[0];
    if (values_[l].deferred) return;
    if (line.kind == Kind::compute) {
      const int count = arity(line.fn);
      step = count == 1 ? unary_step(line) : count == 2 ? binary_step(line) : choice_step(line);
      held_ = l;
    } else if (line.kind == Kind::join) {
      hold(arg, step);
      held_ = -1;
    } else if (line.kind == Kind::write) {
      const bool first = lines_[arg].kind == Kind::compute && values_[arg].home < 0;
      if (first && !is_bf16(line)) {
        values_[arg].home = l;
        return;
      }
      hold(arg, step);
      held_ = arg;
    } else if (is_bf16(line)) {
      held_ = l;
    }
    for (const int read : {step.load, step.a, step.b}) {
      if (read >= 0) values_[read].last_reader = l;
    }
  }

  int new_slot() {
    code_.places.push_back(code_.scratch);
    code_.scratch += strip_;
    return length(code_.places) - 1;
  }

  int new_stream(const MapLine& line) {
    const StripStream stream{.slot = new_slot(),
                             .tensor = line.tensor,
                             .place = line.place,
                             .element_bytes = is_bf16(line) ? 2 : element_bytes_,
                             .read = line.kind != Kind::write,
                             .written = line.kind != Kind::read};
    const auto end = line.tensor < 0 ? code_.streams.end() : code_.streams.begin() + tensors_++;
    code_.streams.insert(end, stream);
    return stream.slot;
  }

  // The slot that was freed last is taken first, as it is still in the cache.
  int keep(int l) {
    Value& value = values_[l];
    if (value.home >= 0) return value.slot = new_stream(lines_[value.home]);
    if (free_.empty()) free_.push_back(new_slot());
    value.slot = free_.back();
    value.temporary = value.last_reader >= 0;
    if (value.temporary) free_.pop_back();
    return value.slot;
  }

  // A step may overwrite what it is the last to read, since it goes element by element.
  StripStep with_slots(int l) {
    StripStep step = values_[l].step;
    for (int* read : {&step.load, &step.a, &step.b}) {
      if (*read < 0) continue;
      Value& value = values_[*read];
      *read = value.slot;
      if (value.last_reader == l && std::exchange(value.temporary, false)) free_.push_back(*read);
    }
    return step;
  }

  void give_slots(int l) {
    const MapLine& line = lines_[l];
    Value& value = values_[l];
    if (value.deferred) return;
    StripStep step = with_slots(l);
    if (line.kind == Kind::scalar) {
      value.slot = length(code_.places);
      code_.places.push_back(line.place);
      return;
    }
    if (line.kind == Kind::read && !is_bf16(line)) {
      value.slot = new_stream(line);
      return;
    }
    if (line.kind == Kind::write && values_[line.args[0]].home == l) return;
    if (line.kind == Kind::join) {
      step.op = binary_op(line.fn, Side::left);
      step.a = step.store = new_stream(line);
    } else if (is_bf16(line)) {
      step.op = code_of(line.kind == Kind::read ? StripOp::widen : StripOp::narrow);
      step.a = new_stream(line);
    } else if (line.kind == Kind::write) {
      step.store = new_stream(line);
    }
    if (step.op == code_of(StripOp::function)) {
      step.b = keep(l);
    } else if (value.last_reader >= 0 || value.home >= 0) {
      step.store = keep(l);
    }
    code_.steps.push_back(step);
  }

  void find_hazards() {
    const std::vector<StripStep>& steps = code_.steps;
    const auto touching = [](const StripStream& stream) {
      return [slot = stream.slot](const StripStep& step) {
        return step.load == slot || step.a == slot || step.b == slot || step.store == slot;
      };
    };
    for (const StripStream& output : code_.streams) {
      if (output.tensor < 0 || !output.written) continue;
      const auto later = std::ranges::find_if(steps, touching(output)) + 1;
      for (const StripStream& input : code_.streams) {
        if (input.tensor >= 0 && input.read && std::any_of(later, steps.end(), touching(input))) {
          code_.hazards.push_back({input.tensor, output.tensor});
        }
      }
    }
  }

  // Asking for all tensors at once would stall the arithmetic until most had arrived.
  void spread_prefetches() {
    const int steps = length(code_.steps);
    for (int s = 0; s < steps; ++s) {
      code_.steps[s].ahead = {ceil_div(Index{s} * tensors_, steps),
                              ceil_div(Index{s + 1} * tensors_, steps)};
    }
  }

  const MapPlan& plan_;
  const std::vector<MapLine>& lines_;
  Index strip_;
  Index element_bytes_;
  StripCode code_;
  std::vector<Value> values_;  // by line
  int held_ = -1;              // the line whose value the accumulator has
  int tensors_ = 0;            // among the streams
  std::vector<int> free_;      // slots
};

}  // namespace

StripCode write_strip_code(const MapPlan& plan, Index strip, Index element_bytes) {
  return StripWriter(plan, strip, element_bytes).write();
}

}  // namespace weft::kernels
