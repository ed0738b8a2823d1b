#include <cstring>
#include <utility>

#include "weft/kernels/device.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/map_blocks.hpp"
#include "weft/kernels/map_functions.hpp"
#include "weft/kernels/map_plan.hpp"
#include "weft/kernels/parallel.hpp"

namespace weft::kernels {
namespace {

constexpr MapLimits kLimits{.block = 1024, .scratch = 9216, .task = 1 << 16, .parts = 64};

// A plan with the memory of one launch.
struct BoundMap {
  MapGrid grid;
  const MapTensor* tensors = nullptr;
  const MapInstruction* instructions = nullptr;
  void* data[kMaxMapTensors] = {};
  std::uint64_t in_place = 0;
  double* accumulators = nullptr;
};

// Runs the blocks of one task.
template <class T>
class Interpreter {
 public:
  WEFT_INLINE Interpreter(const BoundMap& map, Index part)
      : map_(map), grid_(map.grid), part_(part) {}

  WEFT_INLINE void run(Index first_block, Index blocks) {
    const int last = grid_.depth - 1;
    for (int d = last; d >= 0; --d) {
      const Index count = ceil_div(grid_.extents[d], grid_.steps[d]);
      position_[d] = first_block % count * grid_.steps[d];
      first_block /= count;
    }
    for (int first = 0;;) {
      rows_ = smaller(grid_.steps[last - 1], grid_.extents[last - 1] - position_[last - 1]);
      columns_ = smaller(grid_.steps[last], grid_.extents[last] - position_[last]);
      streams_ = 0;
      for (int i = first; i < grid_.instructions; ++i) execute(map_.instructions[i]);
      if (--blocks == 0) return;
      int d = last;
      for (; position_[d] + grid_.steps[d] >= grid_.extents[d]; --d) position_[d] = 0;
      position_[d] += grid_.steps[d];
      first = grid_.resume[d];
    }
  }

 private:
  using Kind = MapInstruction::Kind;

  WEFT_INLINE Index rows(Form form) const { return (form & kByRow) != 0 ? rows_ : 1; }
  WEFT_INLINE Index columns(Form form) const { return (form & kByColumn) != 0 ? columns_ : 1; }

  WEFT_INLINE Index offset(int tensor) const {
    Index sum = 0;
    for (int d = 0; d < grid_.depth; ++d) sum += position_[d] * map_.tensors[tensor].strides[d];
    return sum;
  }

  WEFT_INLINE Patch patch(const MapInstruction& instruction) const {
    const Index* strides = map_.tensors[instruction.tensor].strides + grid_.depth;
    return {rows(instruction.form), columns(instruction.form), strides[-2], strides[-1]};
  }

  WEFT_INLINE const T* argument(const MapInstruction& instruction, int a) const {
    return instruction.args[a] < 0 ? nullptr : registers_[instruction.args[a]];
  }

  // Makes the result's register stand for its own scratch memory, or for a block of the tensor.
  WEFT_INLINE T* result(const MapInstruction& instruction, bool in_tensor = false) {
    const int t = instruction.tensor;
    return registers_[instruction.result] =
               in_tensor ? static_cast<T*>(map_.data[t]) + offset(t) : scratch_ + instruction.place;
  }

  WEFT_INLINE void execute(const MapInstruction& instruction) {
    const T* a = argument(instruction, 0);
    // clang-format off
    switch (instruction.kind) {
      case Kind::load: return load(instruction);
      case Kind::compute: return compute(instruction, a);
      case Kind::expand: return expand(instruction, a);
      case Kind::store: return store(instruction, a);
      case Kind::reduce: return reduce(instruction, a);
    }
    // clang-format on
  }

  WEFT_INLINE void load(const MapInstruction& instruction) {
    const int t = instruction.tensor;
    const bool in_place = ((map_.in_place >> t) & 1U) != 0;
    T* out = result(instruction, in_place);
    if (in_place) {
      if ((instruction.form & kByColumn) != 0) stream_[streams_++] = out;
      return;
    }
    const Patch block = patch(instruction);
    const Index first = offset(t);
    with_elements(map_.tensors[t].dtype, map_.data[t], [&]<class Element>(Element* data) {
      const Element* in = data + first;
      if constexpr (std::is_integral_v<Element>) {
        if (instruction.verbatim) {
          char* bytes = reinterpret_cast<char*>(out);
          return block.each([=](Index place, Index at) {
            memcpy(bytes + place * sizeof(Element), in + at, sizeof(Element));
          });
        }
      }
      block.read(in, out);
    });
  }

  WEFT_INLINE void store(const MapInstruction& instruction, const T* in) {
    const int t = instruction.tensor;
    const Patch block = patch(instruction);
    const Index first = offset(t);
    with_elements(map_.tensors[t].dtype, map_.data[t], [&]<class Element>(Element* data) {
      Element* out = data + first;
      if constexpr (std::is_integral_v<Element>) {
        if (instruction.verbatim) {
          const char* bytes = reinterpret_cast<const char*>(in);
          return block.each([=](Index place, Index at) {
            memcpy(out + at, bytes + place * sizeof(Element), sizeof(Element));
          });
        }
      }
      block.write(in, out);
    });
  }

  WEFT_INLINE void compute(const MapInstruction& instruction, const T* a) {
    for (int s = 0; s < streams_ && instruction.ahead.lo < instruction.ahead.hi; ++s) {
      prefetch(stream_[s], instruction.ahead);
    }
    const T* b = argument(instruction, 1);
    const T* c = argument(instruction, 2);
    T* out = result(instruction, instruction.tensor >= 0);
    const Index count = rows(instruction.form) * columns(instruction.form);
    Operands<T>{instruction, count, a, b, c, out}.compute();
  }

  // Where it repeats, the value fills a block of full size, since later blocks may reuse it.
  WEFT_INLINE void expand(const MapInstruction& instruction, const T* in) {
    const Form from = instruction.arg_forms[0];
    const int added = instruction.form & ~from;
    const Index* steps = grid_.steps + grid_.depth;
    expand_block(from, (added & kByRow) != 0 ? steps[-2] : rows(from),
                 (added & kByColumn) != 0 ? steps[-1] : columns(from), in, result(instruction));
  }

  WEFT_INLINE void reduce(const MapInstruction& instruction, const T* in) {
    const MapTensor& tensor = map_.tensors[instruction.tensor];
    double* totals = map_.accumulators + tensor.accumulators + part_ * tensor.volume +
                     offset(instruction.tensor);
    if (tensor.combiner == Combiner::sum) {
      reduce_block<Sum>(patch(instruction), in, result(instruction), totals);
    } else {
      reduce_block<Max>(patch(instruction), in, result(instruction), totals);
    }
  }

  alignas(64) T scratch_[kLimits.scratch];
  T* registers_[kMaxMapRegisters];
  const T* stream_[kMaxMapTensors];  // the inputs that this block reads in place
  int streams_ = 0;
  const BoundMap& map_;
  const MapGrid& grid_;
  Index part_;
  Index position_[kMaxDims] = {};  // of the block's first element
  Index rows_ = 0;
  Index columns_ = 0;
};

template <class T>
struct MapTasks {
  static constexpr char kLabel[] = "weft.map";

  BoundMap map;

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    const MapGrid& grid = map.grid;
    const Index part = task % grid.parts;
    const Index group = task / grid.parts * grid.group_blocks;
    const Index first = grid.parts > 1 ? group + part * grid.task_blocks : task * grid.task_blocks;
    const Index end = grid.parts > 1 ? group + grid.group_blocks : grid.blocks;
    Interpreter<T>(map, part).run(first, smaller(grid.task_blocks, end - first));
  }
};

// Sets the accumulators of a reduced output to the identity or, given the output, joins their
// parts into it.
template <class Op>
struct TotalTasks {
  static constexpr char kLabel[] = "weft.map_totals";
  static constexpr Index kElements = 2048;

  double* totals;
  Index volume, parts;
  DType dtype;
  void* output;

  KOKKOS_INLINE_FUNCTION void operator()(Index task) const {
    const Index begin = task * kElements;
    const Index end = smaller(begin + kElements, volume);
    double* const joined = totals;
    for (Index part = 0; part < parts; ++part) {
      double* own = totals + part * volume;
      if (output == nullptr) {
        for (Index i = begin; i < end; ++i) own[i] = Op::kIdentity;
      } else if (part > 0) {
        for (Index i = begin; i < end; ++i) joined[i] = Op::join(joined[i], own[i]);
      }
    }
    if (output == nullptr) return;
    with_elements(dtype, output, [&]<class Element>(Element* out) {
      for (Index i = begin; i < end; ++i) out[i] = convert<Element>(joined[i]);
    });
  }
};

template <class T>
class MapKernel final : public Kernel {
 public:
  explicit MapKernel(const Call& call)
      : plan_(plan_map(call, kLimits)),
        tensors_(upload(plan_.tensors)),
        instructions_(upload(plan_.instructions)) {
    tasks_.map.grid = plan_.grid;
    tasks_.map.tensors = reinterpret_cast<const MapTensor*>(tensors_.data());
    tasks_.map.instructions = reinterpret_cast<const MapInstruction*>(instructions_.data());
  }

  std::size_t workspace_bytes() const override {
    return static_cast<std::size_t>(plan_.accumulators) * sizeof(double);
  }

  void run(const Launch& launch) override {
    BoundMap& map = tasks_.map;
    std::copy(launch.outputs.begin(), launch.outputs.end(),
              std::copy(launch.inputs.begin(), launch.inputs.end(), map.data));
    map.accumulators = static_cast<double*>(launch.workspace);
    map.in_place = plan_.in_place;
    for (const auto [input, output] : plan_.hazards) {
      if (launch.inputs[input] == launch.outputs[output])
        map.in_place &= ~(std::uint64_t{1} << input);
    }
    run_totals(false);
    for_each_task(plan_.grid.tasks, tasks_);
    run_totals(true);
  }

 private:
  void run_totals(bool finish) const {
    for (int t = 0; t < length(plan_.tensors); ++t) {
      const MapTensor& tensor = plan_.tensors[t];
      if (tensor.volume == 0) continue;
      const auto run_with = [&]<class Op>(Op) {
        for_each_task(
            ceil_div(tensor.volume, TotalTasks<Op>::kElements),
            TotalTasks<Op>{tasks_.map.accumulators + tensor.accumulators, tensor.volume,
                           plan_.grid.parts, tensor.dtype, finish ? tasks_.map.data[t] : nullptr});
      };
      if (tensor.combiner == Combiner::sum) {
        run_with(Sum{});
      } else {
        run_with(Max{});
      }
    }
  }

  MapPlan plan_;
  Buffer tensors_;
  Buffer instructions_;
  MapTasks<T> tasks_;
};

}  // namespace

std::unique_ptr<Kernel> make_map(const Call& call) {
  if (const std::optional<Call> reorder = as_reorder(call)) return make_copy(*reorder);
  if (arithmetic_of(call) == DType::f64) return std::make_unique<MapKernel<double>>(call);
  return std::make_unique<MapKernel<float>>(call);
}

}  // namespace weft::kernels
