#include <algorithm>
#include <cstring>
#include <utility>

#include "weft/kernels/cpu/row_map.hpp"
#include "weft/kernels/cpu/strip_machine.hpp"
#include "weft/kernels/loops.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/map_blocks.hpp"
#include "weft/kernels/map_functions.hpp"
#include "weft/kernels/map_plan.hpp"
#include "weft/kernels/parallel.hpp"

namespace weft::kernels {
namespace {

// The registers of a block take about half of a first-level cache.
template <class T>
constexpr MapLimits kLimits{.block = 16384 / sizeof(T),
                            .strip = kStripElements<T>,
                            .scratch = 22528 / sizeof(T),
                            .task = 1 << 16,
                            .parts = 64};

// For the registers and the strips' own memory.
constexpr std::size_t kScratchBytes = std::size_t{128} << 10U;

// Joining more blocks than this in a register would lose precision.
constexpr int kJoinedBlocks = 16;

// Elements between a strip and what it prefetches.
constexpr Index kAhead = 1024;

// A plan with the memory of one launch.
struct BoundMap {
  // Call this once `data` is set.
  void find_shared_memory() {
    overwritten = repeated = 0;
    for (const auto [input, output] : code->hazards) {
      if (data[input] == data[output]) overwritten |= std::uint64_t{1} << input;
    }
    for (int t = 1; t < length(plan->tensors); ++t) {
      if (std::find(data, data + t, data[t]) != data + t) repeated |= std::uint64_t{1} << t;
    }
  }

  bool is_repeated(int tensor) const { return ((repeated >> tensor) & 1U) != 0; }

  const MapPlan* plan = nullptr;
  const StripCode* code = nullptr;
  void* data[kMaxMapTensors] = {};
  std::uint64_t overwritten = 0;  // a bit for each input that an output spoils before its last read
  std::uint64_t repeated = 0;     // and one for each tensor that has an earlier one's memory
  double* accumulators = nullptr;
};

// Runs the blocks of one task.
template <class T>
class Interpreter {
 public:
  Interpreter(const BoundMap& map, Index part)
      : map_(map),
        plan_(*map.plan),
        grid_(plan_.grid),
        part_(part),
        strips_(*map.code, scratch_, map.overwritten) {}

  void run(Index first_block, Index blocks) {
    const int last = grid_.depth - 1;
    for (int d = last; d >= 0; --d) {
      const Index count = ceil_div(grid_.extents[d], grid_.steps[d]);
      position_[d] = first_block % count * grid_.steps[d];
      first_block /= count;
    }
    for (const MapInstruction& instruction : plan_.after) {
      if (instruction.kind == Kind::flush) clear(instruction);
    }
    for (int first = 0, joined = 0;;) {
      run_block(first);
      const bool ends = --blocks == 0;
      int d = last;
      while (!ends && position_[d] + grid_.steps[d] >= grid_.extents[d]) --d;
      const bool flushes = ends || d != grid_.innermost || ++joined == kJoinedBlocks;
      for (const MapInstruction& instruction : plan_.after) {
        if (flushes || instruction.kind != Kind::flush) execute(instruction);
      }
      if (ends) return;
      if (flushes) joined = 0;
      std::fill(position_ + d + 1, position_ + grid_.depth, 0);
      position_[d] += grid_.steps[d];
      first = grid_.resume[d];
    }
  }

  // For a plan whose instructions make only scalars.
  void run_rows(std::span<const RowMap::Rows> tensors, Index rows, Index columns) {
    for (const MapInstruction& instruction : plan_.before) execute(instruction);
    const std::vector<StripStream>& streams = map_.code->streams;
    for (Index row = 0; row < rows; ++row) {
      for (int s = 0; s < length(streams); ++s) {
        const int t = streams[s].tensor;
        const auto& [data, stride, cached] = tensors[t];
        const Index ahead = stride == columns ? kAhead : stride;
        strips_.bind(s, static_cast<std::byte*>(data) + row * stride * streams[s].element_bytes,
                     cached || map_.is_repeated(t) ? 0 : ahead);
      }
      strips_.run(columns);
    }
  }

 private:
  using Kind = MapInstruction::Kind;

  void run_block(int first) {
    const int last = grid_.depth - 1;
    rows_ = smaller(grid_.steps[last - 1], grid_.extents[last - 1] - position_[last - 1]);
    columns_ = smaller(grid_.steps[last], grid_.extents[last] - position_[last]);
    for (int i = first; i < length(plan_.before); ++i) execute(plan_.before[i]);
    const std::vector<StripStream>& streams = map_.code->streams;
    for (int s = 0; s < length(streams); ++s) {
      const int t = streams[s].tensor;
      if (t < 0) continue;
      strips_.bind(s, static_cast<std::byte*>(map_.data[t]) + offset(t) * streams[s].element_bytes,
                   map_.is_repeated(t) ? 0 : kAhead);
    }
    strips_.run(rows_ * columns_);
  }

  Index rows(Form form) const { return (form & kByRow) != 0 ? rows_ : 1; }
  Index columns(Form form) const { return (form & kByColumn) != 0 ? columns_ : 1; }

  Index offset(int tensor) const {
    Index sum = 0;
    for (int d = 0; d < grid_.depth; ++d) sum += position_[d] * plan_.tensors[tensor].strides[d];
    return sum;
  }

  Patch patch(const MapInstruction& instruction) const {
    const Index* strides = plan_.tensors[instruction.tensor].strides + grid_.depth;
    return {rows(instruction.form), columns(instruction.form), strides[-2], strides[-1]};
  }

  T* at(Index place) { return place < 0 ? nullptr : scratch_ + place; }

  [[gnu::noinline]] void execute(const MapInstruction& instruction) {
    T* a = at(instruction.args[0]);
    // clang-format off
    switch (instruction.kind) {
      case Kind::load: return load(instruction);
      case Kind::compute: return compute(instruction, a);
      case Kind::expand: return expand(instruction, a);
      case Kind::store: return store(instruction, a);
      case Kind::reduce: return reduce(instruction, patch(instruction), a);
      case Kind::flush: return flush(instruction, a);
    }
    // clang-format on
  }

  void load(const MapInstruction& instruction) {
    const int t = instruction.tensor;
    T* out = at(instruction.result);
    const Patch block = patch(instruction);
    const Index first = offset(t);
    with_elements(plan_.tensors[t].dtype, map_.data[t], [&]<class Element>(Element* data) {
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

  void store(const MapInstruction& instruction, const T* in) {
    const int t = instruction.tensor;
    const Patch block = patch(instruction);
    const Index first = offset(t);
    with_elements(plan_.tensors[t].dtype, map_.data[t], [&]<class Element>(Element* data) {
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

  void compute(const MapInstruction& instruction, const T* a) {
    const Index count = rows(instruction.form) * columns(instruction.form);
    compute_function<T>({instruction, count, a, at(instruction.args[1]), at(instruction.args[2]),
                         at(instruction.result)});
  }

  // Where it repeats, the value fills a block of full size, since later blocks may reuse it.
  void expand(const MapInstruction& instruction, const T* in) {
    const Form from = instruction.arg_forms[0];
    const int added = instruction.form & ~from;
    const Index* steps = grid_.steps + grid_.depth;
    expand_block(from, (added & kByRow) != 0 ? steps[-2] : rows(from),
                 (added & kByColumn) != 0 ? steps[-1] : columns(from), in, at(instruction.result));
  }

  bool is_sum(const MapInstruction& instruction) const {
    return plan_.tensors[instruction.tensor].combiner == Combiner::sum;
  }

  void reduce(const MapInstruction& instruction, const Patch& block, T* in) {
    const MapTensor& tensor = plan_.tensors[instruction.tensor];
    double* totals = map_.accumulators + tensor.accumulators + part_ * tensor.volume +
                     offset(instruction.tensor);
    if (is_sum(instruction)) {
      reduce_block<Sum>(block, in, totals);
    } else {
      reduce_block<Max>(block, in, totals);
    }
  }

  // Earlier blocks may have been larger than the latest, though only along a reduced loop.
  void flush(const MapInstruction& instruction, T* in) {
    Patch block = patch(instruction);
    block.rows = grid_.steps[grid_.depth - 2];
    block.columns = grid_.steps[grid_.depth - 1];
    reduce(instruction, block, in);
    clear(instruction);
  }

  void clear(const MapInstruction& instruction) {
    const auto identity = static_cast<T>(is_sum(instruction) ? Sum::kIdentity : Max::kIdentity);
    std::fill_n(at(instruction.args[0]), block_elements(grid_), identity);
  }

  alignas(64) T scratch_[kScratchBytes / sizeof(T)];
  const BoundMap& map_;
  const MapPlan& plan_;
  const MapGrid& grid_;
  Index part_;
  StripMachine<T> strips_;
  Index position_[kMaxDims] = {};  // of the block's first element
  Index rows_ = 0;
  Index columns_ = 0;
};

template <class T>
struct MapTasks {
  static constexpr char kLabel[] = "weft.map";

  BoundMap map;

  void operator()(Index task) const {
    const MapGrid& grid = map.plan->grid;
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
      : plan_(plan_map(call, kLimits<T>)),
        code_(write_strip_code(plan_, kStripElements<T>, sizeof(T))),
        tasks_{{&plan_, &code_}} {
    require(code_.scratch * sizeof(T) <= kScratchBytes, "a map's live values fit its memory");
  }

  std::size_t workspace_bytes() const override {
    return static_cast<std::size_t>(plan_.accumulators) * sizeof(double);
  }

  void run(const Launch& launch) override {
    BoundMap& map = tasks_.map;
    std::copy(launch.outputs.begin(), launch.outputs.end(),
              std::copy(launch.inputs.begin(), launch.inputs.end(), map.data));
    map.accumulators = static_cast<double*>(launch.workspace);
    map.find_shared_memory();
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
  StripCode code_;
  MapTasks<T> tasks_;
};

template <class T>
class RowMapOf final : public RowMap {
 public:
  static std::unique_ptr<RowMap> make(const Call& call) {
    MapPlan plan = plan_map(call, kLimits<T>);
    const auto is_scalar = [](const MapInstruction& instruction) { return instruction.form == 0; };
    if (!plan.after.empty() || !std::ranges::all_of(plan.before, is_scalar)) return nullptr;
    return std::make_unique<RowMapOf>(std::move(plan));
  }

  explicit RowMapOf(MapPlan plan)
      : plan_(std::move(plan)), code_(write_strip_code(plan_, kStripElements<T>, sizeof(T))) {
    require(code_.scratch * sizeof(T) <= kScratchBytes, "a map's live values fit its memory");
  }

  void run(std::span<const Rows> tensors, Index rows, Index columns) const override {
    BoundMap map{&plan_, &code_};
    std::ranges::transform(tensors, map.data, &Rows::data);
    map.find_shared_memory();
    Interpreter<T>(map, 0).run_rows(tensors, rows, columns);
  }

 private:
  MapPlan plan_;
  StripCode code_;
};

}  // namespace

std::unique_ptr<RowMap> make_row_map(const Call& call) {
  if (call.map.shape.size() != 1) return nullptr;
  return arithmetic_of(call) == DType::f64 ? RowMapOf<double>::make(call)
                                           : RowMapOf<float>::make(call);
}

std::unique_ptr<Kernel> make_map(const Call& call) {
  if (const std::optional<Call> reorder = as_reorder(call)) return make_copy(*reorder);
  if (arithmetic_of(call) == DType::f64) return std::make_unique<MapKernel<double>>(call);
  return std::make_unique<MapKernel<float>>(call);
}

}  // namespace weft::kernels
