#include "weft/passes/fusion.hpp"

#include <algorithm>

#include "weft/passes/cheap_maps.hpp"
#include "weft/passes/map_algebra.hpp"
#include "weft/passes/results.hpp"

namespace weft {
namespace {

class Fuser {
 public:
  Fuser(Program& program, const PassSwitches& switches)
      : program_(program),
        main_(program.main),
        switches_(switches),
        writer_(program.tensors.size(), kNone),
        ready_(program.tensors.size(), kNone),
        readers_(program.tensors.size()),
        kept_(program.tensors.size(), false),
        gone_(program.main.size(), false) {
    for (const int t : results_of(program)) kept_[t] = true;
    for (int i = 0; i < length(main_); ++i) {
      enter(i);
      if (main_[i].kind != Instruction::Kind::wait) continue;
      for (const int t : main_[i].inputs) {
        if (writer_[t] == kNone) continue;
        const Instruction& start = main_[writer_[t]];
        if (start.kind == Instruction::Kind::start &&
            start.collective.sequence == main_[i].collective.sequence) {
          ready_[t] = i;
        }
      }
    }
  }

  void run() {
    for (int i = 0; i < length(main_); ++i) {
      if (main_[i].is("map")) fold_trivial_operands(i);
    }
    drop_unread();
    for (int i = 0; i < length(main_); ++i) {
      if (!gone_[i] && main_[i].is("map") && switches_.fuse_bias_activation) fold_bias(i);
    }
    for (int i = 0; i < length(main_); ++i) {
      if (!gone_[i] && is_replicated_sum(main_[i])) fold_summand(i);
    }
    for (int i = 0; i < length(main_); ++i) {
      int at = gone_[i] || !main_[i].is("map") ? kNone : i;
      while (at != kNone) at = merge_with_a_producer(at);
    }
    std::vector<Instruction> left;
    for (int i = 0; i < length(main_); ++i) {
      if (gone_[i]) continue;
      program_.refresh(main_[i]);
      left.push_back(std::move(main_[i]));
    }
    main_ = std::move(left);
  }

 private:
  void enter(int i) {
    gone_[i] = false;
    for (const int t : main_[i].inputs) readers_[t].push_back(i);
    for (const int t : main_[i].outputs) writer_[t] = ready_[t] = i;
  }

  Instruction remove(int i) {
    gone_[i] = true;
    for (const int t : main_[i].inputs) std::erase(readers_[t], i);
    return std::move(main_[i]);
  }

  void put(int i, Instruction instruction) {
    main_[i] = std::move(instruction);
    enter(i);
  }

  bool is_needed(int t) const { return kept_[t] || !readers_[t].empty(); }
  const TensorSpec& spec(int t) const { return program_.tensors[t].spec; }

  // Whether a map only fills its result with a constant or broadcasts into it.
  bool is_trivial(const Instruction& map) const {
    if (!map.is("map") || map.call.map.steps.size() != 1 || map.call.map.outputs[0].reduced)
      return false;
    if (map.inputs.empty()) return true;
    const TensorSpec& from = spec(map.inputs[0]);
    const TensorSpec& to = spec(map.outputs[0]);
    return map.call.map.steps[0].fn == Fn::copy && from.dtype == to.dtype &&
           volume(from.shape) < volume(to.shape);
  }

  void fold_trivial_operands(int i) {
    for (const int t : std::vector(main_[i].inputs)) {
      if (writer_[t] == kNone || !contains(main_[i].inputs, t) || !is_trivial(main_[writer_[t]]))
        continue;
      const Instruction reader = remove(i);
      put(i, compose(main_[writer_[t]], reader, [](int /*tensor*/) { return false; }));
    }
  }

  void drop_unread() {
    for (int i = length(main_) - 1; i >= 0; --i) {
      if (main_[i].kind == Instruction::Kind::call && !main_[i].is("decide") &&
          std::ranges::none_of(main_[i].outputs, [&](int t) { return is_needed(t); })) {
        remove(i);
      }
    }
  }

  void fold_bias(int i) {
    const MapProgram& map = main_[i].call.map;
    if (map.steps.size() != 1 || map.steps[0].fn != Fn::add || main_[i].inputs.size() != 2) return;
    const int product = main_[i].inputs[0];
    const int bias = main_[i].inputs[1];
    const int result = main_[i].outputs[0];
    const int p = writer_[product];
    if (p == kNone || !main_[p].is("matmul") || main_[p].inputs.size() != 2 ||
        main_[p].when != main_[i].when || !program_.tensors[product].read_once ||
        spec(result).channels_last || spec(result).shape != spec(product).shape) {
      return;
    }
    const Attrs& form = main_[p].call.attrs;
    const Index columns = length(spec(main_[p].inputs[1]).shape) - form.integer("batch_dims") -
                          form.integer("inner_dims");
    const Shape& shape = spec(product).shape;
    if (columns == 0 || spec(bias).channels_last ||
        spec(bias).shape != Shape(shape.end() - columns, shape.end())) {
      return;
    }
    remove(i);
    Instruction matmul = remove(p);
    matmul.inputs.push_back(bias);
    matmul.outputs = {result};
    put(i, std::move(matmul));
  }

  // A sum that other ranks compute too takes in only the map that makes its summand.
  void fold_summand(int i) {
    if (main_[i].inputs.size() != 1 || !program_.tensors[main_[i].inputs[0]].read_once) return;
    const int p = writer_[main_[i].inputs[0]];
    if (p == kNone || !may_join(main_[p], main_[i]) || is_altered(main_[p], 0)) return;
    const Instruction summand = remove(p);
    const Instruction sum = remove(i);
    put(i, compose(summand, sum, [](int /*tensor*/) { return false; }));
  }

  // Whether an output differs from its register, by a reduction or by rounding.
  bool is_altered(const Instruction& map, std::size_t output) const {
    const DType dtype = spec(map.outputs[output]).dtype;
    const auto is_wider = [&](int t) { return spec(t).dtype == DType::f64 && dtype != DType::f64; };
    return map.call.map.outputs[output].reduced || dtype == DType::bf16 ||
           std::ranges::any_of(map.inputs, is_wider);
  }

  bool may_join(const Instruction& a, const Instruction& b) const {
    return a.role == b.role && may_fuse(a, b, switches_);
  }

  // Where maps p and i can run together: the reader moves up, or else the producer down.
  int meeting_place(int p, int i) const {
    const Instruction& producer = main_[p];
    if (is_replicated_sum(producer) || is_replicated_sum(main_[i])) return kNone;
    for (std::size_t o = 0; o < producer.outputs.size(); ++o) {
      if (is_altered(producer, o) && contains(main_[i].inputs, producer.outputs[o])) return kNone;
    }
    if (std::ranges::all_of(main_[i].inputs, [&](int t) { return ready_[t] <= p; })) return p;
    for (const int t : producer.outputs) {
      if (std::ranges::any_of(readers_[t], [&](int reader) { return reader < i; })) return kNone;
    }
    return i;
  }

  // Returns the place of the merged map, or kNone.
  int merge_with_a_producer(int i) {
    std::vector<int> producers;
    for (const int t : main_[i].inputs) {
      if (writer_[t] != kNone) producers.push_back(writer_[t]);
    }
    std::ranges::sort(producers, std::greater{});
    for (const int p : producers) {
      const int at = may_join(main_[p], main_[i]) ? meeting_place(p, i) : kNone;
      if (at == kNone) continue;
      Instruction merged = compose(main_[p], main_[i], [&](int t) {
        return kept_[t] ||
               std::ranges::any_of(readers_[t], [&](int reader) { return reader != i; });
      });
      if (!fits_cache(merged)) continue;
      merged.chain = std::max(main_[p].chain, main_[i].chain);
      merged.replicated = false;  // any sum in it is this rank's alone
      remove(p);
      remove(i);
      put(at, std::move(merged));
      return at;
    }
    return kNone;
  }

  Program& program_;
  std::vector<Instruction>& main_;
  const PassSwitches& switches_;
  std::vector<int> writer_;  // by tensor, as are the next three
  std::vector<int> ready_;   // the instruction after which it is complete
  std::vector<std::vector<int>> readers_;
  std::vector<bool> kept_;
  std::vector<bool> gone_;  // by instruction
};

}  // namespace

void fuse(Program& program, const PassSwitches& switches) {
  Fuser(program, switches).run();
  repeat_cheap_maps(program, switches);
}

}  // namespace weft
