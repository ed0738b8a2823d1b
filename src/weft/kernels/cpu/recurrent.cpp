// A worker takes some samples through all their times, so workers never wait for each other. The
// weight is laid out in panels once. Samples go by falling length, so that those which are still
// running at a step are the first rows of its product, and padding costs nothing.

#include <algorithm>
#include <numeric>

#include "weft/kernels/cells.hpp"
#include "weft/kernels/cpu/factories.hpp"
#include "weft/kernels/cpu/lookahead.hpp"
#include "weft/kernels/cpu/register_tile.hpp"
#include "weft/kernels/cpu/workers.hpp"

namespace weft::kernels::cpu {
namespace {

// Of a panel, this much depth stays in the first-level cache while all rows pass it.
constexpr Index kDepthBlock = 128;
constexpr Index kDepthPerFetch = 16;

template <class T, Index kRows, Index kVectors>
void multiply_tile(Tile<const T> a, const T* panel, Index depth, bool adds, Tile<T> c,
                   Lookahead& lookahead) {
  RegisterTile<Exact<T>, kRows, kVectors> tile;
  if (adds) tile.load(c);
  for (Index first = 0; first < depth; first += kDepthPerFetch) {
    lookahead.advance();
    const Index end = std::min(first + kDepthPerFetch, depth);
    for (Index k = first; k < end; ++k) tile.add(a.data + k, a.stride, panel + k * kTileColumns<T>);
  }
  tile.store({}, c);
}

template <class T, Index kVectors, Index kRows = kTileRows>
void multiply_rows(Tile<const T> a, const T* panel, Index rows, Index depth, bool adds, Tile<T> c,
                   Lookahead& lookahead) {
  Index row = 0;
  for (; row + kRows <= rows; row += kRows)
    multiply_tile<T, kRows, kVectors>(a.from(row), panel, depth, adds, c.from(row), lookahead);
  if constexpr (kRows > 1) {
    if (row < rows)
      multiply_rows<T, kVectors, kRows / 2>(a.from(row), panel, rows - row, depth, adds,
                                            c.from(row), lookahead);
  }
}

template <class T, class Cell>
class Recurrent final : public Kernel {
 public:
  explicit Recurrent(const Recurrence& problem)
      : p_(problem),
        depth_(p_.backward ? p_.gates : p_.width),
        columns_(p_.backward ? p_.width : p_.gates),
        panels_(ceil_div(columns_, kColumns)),
        state_stride_(stride_for(p_.width)),
        gate_stride_(stride_for(p_.gates)) {}

  std::size_t workspace_bytes() const override {
    return aligned(p_.batch * Index{sizeof(Index)}) +
           sizeof(T) *
               (panels_ * depth_ * kColumns + p_.batch * (gate_stride_ + 2 * state_stride_));
  }

  void run(const Launch& launch) override {
    auto* const order = static_cast<Index*>(launch.workspace);
    auto* const panels = reinterpret_cast<T*>(static_cast<std::byte*>(launch.workspace) +
                                              aligned(p_.batch * Index{sizeof(Index)}));
    T* const gates = panels + panels_ * depth_ * kColumns;
    T* const state = gates + p_.batch * gate_stride_;
    T* const carried = state + p_.batch * state_stride_;
    parallel_parts("weft.panels", panels_, [&](Range part, int /*worker*/) {
      for (Index panel = part.lo; panel < part.hi; ++panel)
        lay_out(static_cast<const T*>(launch.inputs[1]), panel, panels);
    });
    parallel_parts("weft.recurrent", p_.batch, [&](Range part, int /*worker*/) {
      const std::span samples(order + part.lo, static_cast<std::size_t>(part.size()));
      std::iota(samples.begin(), samples.end(), part.lo);
      work(launch, samples, panels,
           {gates + part.lo * gate_stride_, state + part.lo * state_stride_,
            carried + part.lo * state_stride_});
    });
  }

 private:
  static constexpr Index kColumns = kTileColumns<T>;

  // An odd number of vectors keeps the rows of a tile out of each other's cache sets.
  static Index stride_for(Index count) { return (ceil_div(count, kLanes<T>) | 1) * kLanes<T>; }

  void lay_out(const T* weight, Index panel, T* panels) const {
    T* to = panels + panel * depth_ * kColumns;
    const Index first = panel * kColumns;
    const Index count = std::min(kColumns, columns_ - first);
    for (Index k = 0; k < depth_; ++k, to += kColumns) {
      if (p_.backward) {
        std::copy_n(weight + k * p_.width + first, count, to);
      } else {
        for (Index c = 0; c < count; ++c) to[c] = weight[(first + c) * p_.width + k];
      }
      std::fill(to + count, to + kColumns, T{0});
    }
  }

  // Each sum runs through the depth in order, so its bits do not depend on the other rows.
  void multiply(Tile<const T> a, const T* panels, Index rows, Tile<T> c,
                Lookahead lookahead) const {
    lookahead.spread(panels_ * ceil_div(rows, kTileRows) * ceil_div(depth_, kDepthPerFetch));
    static_assert(kTileVectors == 3);
    for (Index panel = 0; panel < panels_; ++panel) {
      const Index vectors = ceil_div(columns_ - panel * kColumns, kLanes<T>);
      const auto part = vectors > 2   ? multiply_rows<T, 3>
                        : vectors > 1 ? multiply_rows<T, 2>
                                      : multiply_rows<T, 1>;
      for (Index k = 0; k < depth_; k += kDepthBlock) {
        part(a.from(0, k), panels + (panel * depth_ + k) * kColumns, rows,
             std::min(kDepthBlock, depth_ - k), k > 0, c.from(0, panel * kColumns), lookahead);
      }
    }
  }

  // What the cells of one time read and write. The samples lie too far apart for the hardware to
  // foresee that, so it is fetched during the product before them.
  Lookahead rows_at(const Launch& launch, Range samples, Index time) const {
    Lookahead lookahead;
    const auto add = [&](const void* tensor, Index elements) {
      const Index bytes = elements * Index{sizeof(T)};
      lookahead.add({static_cast<const char*>(tensor) + (samples.lo * p_.times + time) * bytes,
                     samples.size(), bytes, p_.times * bytes});
    };
    add(launch.inputs[0], columns_);
    add(p_.backward ? launch.inputs[4] : launch.outputs[2], p_.gates + p_.width);
    for (void* output : launch.outputs.first(std::min<std::size_t>(launch.outputs.size(), 2)))
      add(output, depth_);
    return lookahead;
  }

  void work(const Launch& launch, std::span<Index> samples, const T* panels,
            const CellRows<T>& rows) const {
    const Cell cell(launch, p_.width);
    const auto* lengths = static_cast<const T*>(launch.inputs[2]);
    const auto length_of = [&](Index sample) { return count_within(lengths[sample], p_.times); };
    const Index first = samples[0];
    std::ranges::sort(samples, std::greater{}, length_of);
    const Index count = length(samples);
    const Index width = p_.width;
    std::fill_n(rows.gates, count * gate_stride_, T{0});
    std::fill_n(rows.state, count * state_stride_, T{0});
    std::fill_n(rows.carried, count * state_stride_, T{0});
    for (const Index sample : samples) {
      for (Index time = length_of(sample); time < p_.times; ++time) {
#pragma omp simd
        for (Index j = 0; j < width; ++j) cell.pad(sample * p_.times + time, j);
      }
    }
    const Index steps = length_of(samples[0]);
    for (Index done = 0; done < steps; ++done) {
      const Index step = p_.backward ? steps - 1 - done : done;
      const Index running =
          std::ranges::partition_point(samples, [&](Index s) { return length_of(s) > step; }) -
          samples.begin();
      const auto ahead = [&](Index next) {
        const bool alike = p_.reverse ? length_of(samples.back()) == steps : running == count;
        return alike ? rows_at(launch, {first, first + count}, p_.reverse ? steps - 1 - next : next)
                     : Lookahead();
      };
      if (!p_.backward && step > 0)
        multiply({rows.state, state_stride_}, panels, running, {rows.gates, gate_stride_},
                 ahead(step));
      for (Index row = 0; row < running; ++row) {
        const Index at =
            samples[row] * p_.times + (p_.reverse ? length_of(samples[row]) - 1 - step : step);
        const CellRows<T> own{rows.gates + row * gate_stride_, rows.state + row * state_stride_,
                              rows.carried + row * state_stride_};
#pragma omp simd
        for (Index j = 0; j < width; ++j) cell.step(at, j, own);
      }
      if (p_.backward && step > 0)
        multiply({rows.gates, gate_stride_}, panels, running, {rows.state, state_stride_},
                 ahead(step - 1));
    }
  }

  Recurrence p_;
  Index depth_, columns_, panels_;  // of each step's product
  Index state_stride_, gate_stride_;
};

}  // namespace

std::unique_ptr<Kernel> make_recurrent(const Call& call) {
  return make_for_cell<Recurrent>(Recurrence(call));
}

}  // namespace weft::kernels::cpu
