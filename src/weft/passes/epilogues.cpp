#include "weft/passes/epilogues.hpp"

#include <algorithm>
#include <map>

#include "weft/ops/epilogue.hpp"
#include "weft/passes/map_algebra.hpp"
#include "weft/passes/results.hpp"

namespace weft {
namespace {

// Bounds on an epilogue, so that its tiles stay in the first-level cache. Scalars do not count.
constexpr int kMaxSteps = 20;
constexpr int kMaxTensors = 8;

// The number of columns of a product that can have an epilogue, and otherwise 0.
Index columns_of(const Instruction& product) {
  // What can be folded depends on the messages that a rank sends, so replicas could drift apart.
  if (!product.is("matmul") || product.replicated) return 0;
  const Call& call = product.call;
  const Shape& c = call.outputs[0].shape;
  const Index batch_dims = call.attrs.integer("batch_dims");
  const Index dims = length(call.inputs[1].shape) - batch_dims - call.attrs.integer("inner_dims");
  const Index columns = volume(Shape(c.end() - dims, c.end()));
  const bool one_matrix = volume(Shape(c.begin(), c.begin() + batch_dims)) == 1;
  return one_matrix && columns > 1 && columns < volume(c) ? columns : 0;
}

// Whether a tensor of a map of `shape` is the whole matrix, a row of it, or one element.
bool lies_over(const TensorSpec& tensor, const Shape& shape, Index columns) {
  const Index size = volume(tensor.shape);
  if (tensor.channels_last) return false;
  if (size == volume(shape) || size == 1) return true;
  const auto first = std::ranges::find_if(tensor.shape, [](Index extent) { return extent != 1; });
  return size == columns &&
         std::equal(first, tensor.shape.end(), shape.end() - (tensor.shape.end() - first));
}

class Folder {
 public:
  explicit Folder(Program& program)
      : program_(program),
        main_(program.main),
        origin_(program.tensors.size()),
        ready_(program.tensors.size(), kNone),
        gone_(program.main.size(), false) {
    for (int t = 0; t < length(origin_); ++t) origin_[t] = t;
  }

  void run() {
    for (int i = 0; i < length(main_); ++i) {
      const Instruction& instruction = main_[i];
      if (instruction.is("view")) {
        origin_[instruction.outputs[0]] = origin_[instruction.inputs[0]];
      } else if (instruction.kind == Instruction::Kind::wait) {
        for (const int t : instruction.inputs) {
          if (ready_[t] != kNone && main_[ready_[t]].kind == Instruction::Kind::start)
            ready_[t] = i;
        }
      } else {
        const int product = instruction.is("map") ? fold(i) : kNone;
        for (const int t : instruction.outputs) ready_[t] = product == kNone ? i : product;
      }
    }
    if (!epilogues_.empty()) rewrite();
  }

 private:
  const TensorSpec& spec(int t) const { return program_.tensors[t].spec; }

  // A map only moves up, to the product that completes its inputs: moving a product down would
  // keep its operands alive. Returns the place of that product, or kNone.
  int fold(int i) {
    Instruction map = main_[i];
    int p = kNone;
    for (int& t : map.inputs) {
      t = origin_[t];
      p = std::max(p, ready_[t]);
    }
    if (p == kNone || !suits(main_[p], main_[i])) return kNone;
    const int product = main_[p].outputs[0];
    const auto found = epilogues_.find(p);
    const Instruction so_far = found != epilogues_.end() ? found->second : identity(product);
    for (int o = 0; o < length(so_far.outputs); ++o) {
      const int t = so_far.outputs[o];
      const bool altered =
          so_far.call.map.outputs[o].reduced || spec(t).dtype != spec(product).dtype;
      if (altered && contains(map.inputs, t)) return kNone;
    }
    Instruction merged = compose(so_far, map, [](int /*tensor*/) { return true; });
    if (!is_short(merged)) return kNone;
    epilogues_[p] = std::move(merged);
    gone_[i] = true;
    return p;
  }

  bool is_short(const Instruction& epilogue) const {
    const auto is_large = [&](int t) { return t == kNone || volume(spec(t).shape) > 1; };
    const auto computes = [](const MapStep& step) { return step.fn != Fn::constant; };
    const auto tensors = std::ranges::count_if(epilogue.inputs, is_large) +
                         std::ranges::count_if(epilogue.outputs, is_large);
    return fits_cache(epilogue) && tensors <= kMaxTensors &&
           std::ranges::count_if(epilogue.call.map.steps, computes) <= kMaxSteps;
  }

  // The epilogue that only stores the product. Its input stands for the product's registers.
  static Instruction identity(int product) {
    return {.inputs = {kNone}, .outputs = {product}, .call = {.map = {.outputs = {{0}}}}};
  }

  bool suits(const Instruction& product, const Instruction& map) const {
    const Index columns = columns_of(product);
    // With one row left, a kernel could not tell the whole matrix from a row of it.
    if (columns == 0 || product.when != map.when || product.when.rows != kNone) return false;
    const TensorSpec& result = spec(product.outputs[0]);
    const MapProgram& program = map.call.map;
    const auto fits = [&](int t) {
      const DType dtype = spec(t).dtype;
      return (dtype == result.dtype || (dtype == DType::bf16 && result.dtype == DType::f32)) &&
             lies_over(spec(t), program.shape, columns);
    };
    if (volume(program.shape) != volume(result.shape) || !std::ranges::all_of(map.inputs, fits) ||
        !std::ranges::all_of(map.outputs, fits)) {
      return false;
    }
    // A large result of a later phase would wait for that phase in memory.
    const bool same_phase = map.role == product.role && map.micro_batch == product.micro_batch;
    return std::ranges::all_of(program.outputs, [&](const MapOutput& output) {
      return output.reduced ? output.combiner == Combiner::sum && !map.replicated : same_phase;
    });
  }

  void rewrite() {
    std::vector<bool> needed(program_.tensors.size(), false);
    for (const int t : results_of(program_)) needed[t] = true;
    std::vector<Instruction> left;
    for (int i = length(main_) - 1; i >= 0; --i) {
      Instruction& instruction = main_[i];
      if (gone_[i] || (instruction.is("view") && !needed[instruction.outputs[0]])) continue;
      if (epilogues_.contains(i)) attach(epilogues_.at(i), needed, instruction);
      for (const int t : instruction.inputs) needed[t] = true;
      left.push_back(std::move(instruction));
    }
    std::ranges::reverse(left);
    main_ = std::move(left);
  }

  void attach(const Instruction& epilogue, const std::vector<bool>& needed,
              Instruction& product) const {
    const int skipped = length(product.inputs) - 1;
    const auto renumber = [&](int& value) { value += value > 0 ? skipped : 0; };
    MapProgram map{spec(product.outputs[0]).shape, epilogue.call.map.steps};
    for (MapStep& step : map.steps) std::ranges::for_each(step.args, renumber);
    std::vector<int> outputs;
    for (int o = 0; o < length(epilogue.outputs); ++o) {
      if (!needed[epilogue.outputs[o]]) continue;
      outputs.push_back(epilogue.outputs[o]);
      renumber(map.outputs.emplace_back(epilogue.call.map.outputs[o]).source);
    }
    if (outputs.empty()) return;
    if (product.inputs.size() == 3) product.call.attrs.set("bias", true);
    product.inputs.insert(product.inputs.end(), epilogue.inputs.begin() + 1, epilogue.inputs.end());
    product.outputs = std::move(outputs);
    product.call.map = std::move(map);
    program_.refresh(product);
  }

  Program& program_;
  std::vector<Instruction>& main_;
  std::vector<int> origin_;               // by tensor: the one that it is a view of, or itself
  std::vector<int> ready_;                // by tensor: the instruction after which it is complete
  std::vector<bool> gone_;                // by instruction
  std::map<int, Instruction> epilogues_;  // by the place of their product
};

}  // namespace

void fold_epilogues(Program& program) { Folder(program).run(); }

}  // namespace weft
