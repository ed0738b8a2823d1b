#include "weft/passes/packing.hpp"

#include <map>
#include <utility>

namespace weft {
namespace {

class Packer {
 public:
  explicit Packer(Program& program) : program_(program) {}

  void run() {
    for (Instruction& instruction : std::exchange(program_.main, {})) {
      if (instruction.selection != kNone) {
        pack(instruction);
      } else {
        for (const int t : instruction.inputs) unpack(t, instruction);
      }
      program_.main.push_back(std::move(instruction));
    }
  }

 private:
  struct Selection {
    When when;
    int sources = kNone;
    int places = kNone;
    std::map<int, int> packed;  // by tensor
  };

  int add_like(int t, const char* suffix, bool packed) {
    Tensor tensor = program_.tensors[t];
    tensor.name += suffix;
    tensor.packed = packed;
    return program_.add(std::move(tensor));
  }

  void emit(const char* kernel, std::vector<int> inputs, std::vector<int> outputs, const When& when,
            const Instruction& beside) {
    program_.refresh(program_.main.emplace_back(Instruction{.inputs = std::move(inputs),
                                                            .outputs = std::move(outputs),
                                                            .call = {kernel},
                                                            .role = beside.role,
                                                            .micro_batch = beside.micro_batch,
                                                            .when = when}));
  }

  // One that is made under a guard serves only that guard.
  Selection& selection_of(const Instruction& instruction) {
    const auto [entry, is_new] =
        selections_.try_emplace({instruction.selection, instruction.when.guard});
    Selection& selection = entry->second;
    if (!is_new) return selection;
    unpack(instruction.selection, instruction);
    const Tensor given = program_.tensors[instruction.selection];
    const auto indices = [&](const Shape& shape, const char* suffix, bool packed) {
      return program_.add({.spec = TensorSpec::whole(shape, DType::i64),
                           .name = given.name + suffix,
                           .packed = packed});
    };
    selection.sources = indices(given.spec.shape, "'sources", true);
    selection.places = indices(given.spec.shape, "'places", false);
    const int count = indices({}, "'count", false);
    const When guarded{instruction.when.guard};
    emit("select_rows", {instruction.selection}, {selection.sources, selection.places, count},
         guarded, instruction);
    emit("decide", {count}, {}, guarded, instruction);
    selection.when = {guarded.guard, count, instruction.when.share};
    return selection;
  }

  void pack(Instruction& instruction) {
    Selection& selection = selection_of(instruction);
    int slot = 0;
    for (int& t : instruction.inputs) {
      const bool has_rows = instruction.has_rows[slot++];
      if (!has_rows || !selection.packed.contains(t)) unpack(t, instruction);
      if (!has_rows) continue;
      if (!selection.packed.contains(t)) {
        selection.packed[t] = add_like(t, "'packed", true);
        program_.tensors.back().read_once = false;
        emit("take_rows", {t, selection.sources}, {selection.packed[t]}, selection.when,
             instruction);
      }
      t = selection.packed[t];
    }
    for (int& t : instruction.outputs) {
      if (!instruction.has_rows[slot++]) continue;
      only_packed_[t] = &selection;
      t = selection.packed[t] = add_like(t, "'packed", true);
    }
    instruction.when = selection.when;
    instruction.selection = kNone;
    instruction.has_rows.clear();
  }

  void unpack(int t, const Instruction& reader) {
    const auto entry = only_packed_.extract(t);
    if (entry.empty()) return;
    const Selection& selection = *entry.mapped();
    emit("take_rows", {selection.packed.at(t), selection.places}, {t}, {selection.when.guard},
         reader);
  }

  Program& program_;
  std::map<std::pair<int, int>, Selection> selections_;
  std::map<int, const Selection*> only_packed_;  // tensors that are not written yet
};

}  // namespace

void pack_rows(Program& program) { Packer(program).run(); }

Call on_fewer_rows(const Program& program, const Instruction& instruction, Index rows, Index all) {
  Call call = instruction.call;
  const auto shorten = [&](Shape& shape) { shape.at(0) = shape.at(0) / all * rows; };
  for (int i = 0; i < length(call.inputs); ++i) {
    if (program.tensors[instruction.inputs[i]].packed) shorten(call.inputs[i].shape);
  }
  for (int o = 0; o < length(call.outputs); ++o) {
    if (program.tensors[instruction.outputs[o]].packed) shorten(call.outputs[o].shape);
  }
  if (instruction.is("map")) shorten(call.map.shape);
  for (StridedCopy& copy : call.copies) shorten(copy.shape);
  return call;
}

}  // namespace weft
