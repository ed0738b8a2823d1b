#include "weft/kernels/gpu/map_pass.hpp"

#include <algorithm>
#include <limits>

#include "weft/kernels/map_plan.hpp"

namespace weft::kernels::gpu {
namespace {

using Kind = PassInstruction::Kind;

class PassWriter {
 public:
  PassWriter(const Call& call, const std::vector<Loop>& loops, const std::vector<int>& outputs,
             MapPass& pass)
      : call_(call),
        loops_(loops),
        outputs_(outputs),
        pass_(pass),
        inputs_(length(call.inputs)),
        live_(call.inputs.size() + call.map.steps.size(), false),
        line_of_(live_.size(), -1),
        total_of_(call.outputs.size(), -1) {}

  void write() {
    find_live();
    for (const int o : outputs_) {
      if (volume(call_.outputs[o].shape) == volume(call_.map.shape)) continue;
      total_of_[o] = pass_.grid.totals++;
      pass_.accesses[add_access(inputs_ + o)].combiner = call_.map.outputs[o].combiner;
    }
    // Words are read first and written last, so they are safe from any sharing of memory.
    std::vector<Line> word_stores;
    for (const int o : outputs_) {
      const int words =
          is_verbatim(call_, o) ? static_cast<int>(size_of(spec(inputs_ + o).dtype)) / 4 : 0;
      for (int word = 0; word < words; ++word) {
        const int line = add({{.kind = Kind::load, .access = add_access(source_of(o), word)}});
        word_stores.push_back(
            {{.kind = Kind::store, .access = add_access(inputs_ + o, word)}, {line, -1, -1}});
      }
    }
    for (int v = 0; v < length(live_); ++v) {
      if (live_[v] && v >= inputs_ && !is_constant(v)) compute(v);
      for (const int o : outputs_) {
        if (source_of(o) == v && !is_verbatim(call_, o)) finish(o);
      }
    }
    for (const Line& line : word_stores) add(line);
    assign_registers();
  }

 private:
  // Until registers are assigned, an argument is the line that makes it.
  struct Line {
    PassInstruction instruction;
    std::array<int, 3> args{-1, -1, -1};
    int last_reader = -1;  // of those that need it in a register
  };

  const TensorSpec& spec(int tensor) const {
    return tensor < inputs_ ? call_.inputs[tensor] : call_.outputs[tensor - inputs_];
  }
  const MapStep& step(int value) const { return call_.map.steps[value - inputs_]; }
  bool is_constant(int value) const { return value >= inputs_ && step(value).fn == Fn::constant; }
  int source_of(int output) const { return origin_of(call_, call_.map.outputs[output].source); }

  void find_live() {
    for (const int o : outputs_) {
      if (!is_verbatim(call_, o)) live_.at(source_of(o)) = true;
    }
    for (int v = length(live_) - 1; v >= inputs_; --v) {
      for (int a = 0; live_[v] && a < arity(step(v).fn); ++a) {
        require(step(v).args[a] >= 0 && step(v).args[a] < v, "a step reads only earlier registers");
        live_[origin_of(call_, step(v).args[a])] = true;
      }
    }
  }

  std::uint8_t add_access(int tensor, int word = -1) {
    PassAccess access{.tensor = tensor, .dtype = spec(tensor).dtype, .word = word};
    const Index words = word < 0 ? 1 : static_cast<Index>(size_of(access.dtype)) / 4;
    for (int d = 0; d < length(loops_); ++d) {
      access.strides[d] = words * loops_[loops_.size() - 1 - d].strides[tensor];
    }
    require(pass_.accesses.size() <= std::numeric_limits<std::uint8_t>::max(),
            "an instruction can name each access");
    pass_.accesses.push_back(access);
    return static_cast<std::uint8_t>(pass_.accesses.size() - 1);
  }

  int add(const Line& line) {
    lines_.push_back(line);
    return length(lines_) - 1;
  }

  // Inputs and constants are brought in only when they are needed, to spare registers.
  int line_of(int value) {
    if (line_of_[value] >= 0) return line_of_[value];
    Line line;
    if (value < inputs_) {
      line.instruction = {.kind = Kind::load, .access = add_access(value)};
    } else {
      set_argument(line, 0, value);
    }
    return line_of_[value] = add(line);
  }

  void set_argument(Line& line, int a, int value) {
    PassInstruction& instruction = line.instruction;
    const auto* const end = std::end(instruction.args);
    if (is_constant(value) &&
        std::find(std::cbegin(instruction.args), end, PassInstruction::kImmediate) == end) {
      instruction.args[a] = PassInstruction::kImmediate;
      instruction.immediate = step(value).value;
    } else {
      line.args[a] = line_of(value);
    }
  }

  void compute(int value) {
    Line line{{.fn = step(value).fn}};
    for (int a = 0; a < arity(step(value).fn); ++a) {
      set_argument(line, a, origin_of(call_, step(value).args[a]));
    }
    line_of_[value] = add(line);
  }

  void finish(int output) {
    Line line;
    set_argument(line, 0, source_of(output));
    if (total_of_[output] >= 0) {
      line.instruction.kind = Kind::reduce;
      line.instruction.access = static_cast<std::uint8_t>(total_of_[output]);
    } else {
      // Any input that the output may overwrite is read before it.
      const TensorSpec& written = call_.outputs[output];
      for (int i = 0; i < inputs_; ++i) {
        if (live_[i] && spec(i).dtype == written.dtype && spec(i).bytes() == written.bytes()) {
          line_of(i);
        }
      }
      line.instruction.kind = Kind::store;
      line.instruction.access = add_access(inputs_ + output);
    }
    add(line);
  }

  void forward_latest_results() {
    int latest = -1;
    for (int l = 0; l < length(lines_); ++l) {
      Line& line = lines_[l];
      for (int a = 0; a < 3; ++a) {
        if (line.args[a] < 0) continue;
        if (line.args[a] == latest) {
          line.instruction.args[a] = PassInstruction::kLatest;
          line.args[a] = -1;
        } else {
          lines_[line.args[a]].last_reader = l;
        }
      }
      if (line.instruction.kind == Kind::load || line.instruction.kind == Kind::compute) latest = l;
    }
  }

  void assign_registers() {
    forward_latest_results();
    std::vector<int> busy_until;
    for (int l = 0; l < length(lines_); ++l) {
      Line& line = lines_[l];
      for (int a = 0; a < 3; ++a) {
        if (line.args[a] >= 0) line.instruction.args[a] = lines_[line.args[a]].instruction.result;
      }
      if (line.last_reader >= 0) {
        auto free = std::ranges::find_if(busy_until, [&](int reader) { return reader <= l; });
        if (free == busy_until.end()) free = busy_until.insert(free, 0);
        *free = line.last_reader;
        line.instruction.result = static_cast<std::int8_t>(free - busy_until.begin());
      }
      pass_.instructions.push_back(line.instruction);
    }
    require(busy_until.size() <= std::numeric_limits<std::int8_t>::max(),
            "an instruction can name each register");
    pass_.grid.registers = length(busy_until);
    pass_.grid.instructions = length(lines_);
  }

  const Call& call_;
  const std::vector<Loop>& loops_;
  const std::vector<int>& outputs_;
  MapPass& pass_;
  int inputs_;
  std::vector<bool> live_;  // by register of the program, as is the next
  std::vector<int> line_of_;
  std::vector<int> total_of_;  // by output
  std::vector<Line> lines_;
};

}  // namespace

void write_pass(const Call& call, const std::vector<Loop>& loops, const std::vector<int>& outputs,
                MapPass& pass) {
  PassWriter(call, loops, outputs, pass).write();
}

}  // namespace weft::kernels::gpu
