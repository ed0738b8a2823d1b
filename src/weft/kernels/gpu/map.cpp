// Divides a map into passes, and a pass among teams.

#include <algorithm>
#include <bit>
#include <limits>
#include <map>

#include "weft/kernels/gpu/map_pass.hpp"
#include "weft/kernels/gpu/sequence.hpp"
#include "weft/kernels/makers.hpp"
#include "weft/kernels/map_plan.hpp"

namespace weft::kernels::gpu {
namespace {

// About as many threads as a large GPU runs at once.
constexpr Index kBusyThreads = Index{1} << 18U;
constexpr Index kMaxLanes = 256;
constexpr Index kMaxParts = 1024;
// With Kokkos' own share, this stays within the 48 KiB that any GPU gives a team.
constexpr std::size_t kScratchBytes = std::size_t{44} << 10U;

// The second stage of a reduction joins the parts of the first, and has none of its own.
enum class Stage : std::uint8_t { first, second };

Index power_of_two_above(Index n) {
  return static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(n)));
}

// `reduced` has a bit for each axis.
void set_axes(const std::vector<Loop>& loops, unsigned reduced, PassGrid& grid) {
  grid.width = loops.back().extent;
  grid.column_step = std::min<Index>(kWarp, ceil_div(grid.width, kColumns));
  const Index starts = ceil_div(grid.width, kColumns * grid.column_step) * grid.column_step;
  for (int d = 0; d < length(loops); ++d) {
    const Index extent = d == 0 ? starts : loops[loops.size() - 1 - d].extent;
    if (d == 0 || extent > 1) grid.depth = d + 1;
    grid.extents[d] = Divisor(extent);
    grid.reduced[d] = ((reduced >> d) & 1U) != 0;
    (grid.reduced[d] ? grid.reduced_points : grid.kept_points) *= extent;
  }
}

// A warp lies along axis 0. A reduction takes more lanes, and then parts, only while the kept
// points alone would leave the GPU idle.
void divide(Stage stage, MapPass& pass) {
  Index lanes = kMaxLanes;
  while (lanes > kWarp && lanes * pass.lane_bytes() > kScratchBytes) lanes /= 2;
  require(lanes * pass.lane_bytes() <= kScratchBytes, "a map's registers fit its scratch memory");

  PassGrid& grid = pass.grid;
  const Index wanted = ceil_div(kBusyThreads, grid.kept_points);
  const Index adjacent = stage == Stage::first ? kWarp : 4;
  const Index least = grid.reduced[0] ? kWarp : 1;
  const Index most =
      grid.reduced[0] ? lanes : lanes / std::min(adjacent, power_of_two_above(grid.kept_points));
  const Index reduced_lanes = std::min(std::clamp(power_of_two_above(wanted), least, most),
                                       power_of_two_above(grid.reduced_points));
  grid.reduced_lanes = static_cast<int>(reduced_lanes);
  grid.kept_lanes =
      static_cast<int>(std::min(lanes / reduced_lanes, power_of_two_above(grid.kept_points)));
  if (stage == Stage::second) return;
  // A lane has at least four points to itself, so that the parts are small beside the map.
  const Index affordable = grid.reduced_points / (4 * reduced_lanes);
  grid.parts =
      Divisor(std::clamp<Index>(std::min(wanted / reduced_lanes, affordable), 1, kMaxParts));
}

std::unique_ptr<Kernel> make_passes(const Call& call, Stage stage);

// Joins the rows of [parts, elements] into a tensor, in the order of its memory.
std::unique_ptr<Kernel> make_join(Index parts, const TensorSpec& output, Combiner combiner) {
  const Index elements = volume(output.shape);
  return make_passes({.inputs = {TensorSpec::whole({parts, elements}, DType::f64)},
                      .outputs = {TensorSpec::whole({1, elements}, output.dtype)},
                      .map = {{parts, elements}, {}, {{0, true, combiner}}}},
                     Stage::second);
}

void add_pass(const Call& call, MapPass pass, Sequence& sequence) {
  std::vector<Place> inputs(call.inputs.size());
  std::vector<Place> outputs(call.outputs.size());
  for (int i = 0; i < length(inputs); ++i) inputs[i] = Place::input(i);
  for (int o = 0; o < length(outputs); ++o) outputs[o] = Place::output(o);
  const Index parts = pass.grid.parts.value();
  const auto partial = std::span(pass.accesses).first(parts > 1 ? pass.grid.totals : 0);
  for (PassAccess& access : partial) {
    const int o = access.tensor - length(inputs);
    access.dtype = DType::f64;
    access.part_stride = volume(call.outputs[o].shape);
    outputs[o] = sequence.reserve(parts * access.part_stride, DType::f64);
  }
  sequence.add(make_pass_kernel(pass), inputs, outputs);
  for (const PassAccess& access : partial) {
    const int o = access.tensor - length(inputs);
    sequence.add(make_join(parts, call.outputs[o], access.combiner), {outputs[o]},
                 {Place::output(o)});
  }
}

// The outputs of each pass, by the axes that it reduces. Whole outputs may overwrite inputs, so
// they go with the last pass.
std::map<unsigned, std::vector<int>> group_outputs(const Call& call,
                                                   const std::vector<Loop>& loops) {
  std::map<unsigned, std::vector<int>> groups;
  for (int o = 0; o < length(call.outputs); ++o) {
    unsigned reduced = 0;
    for (const Loop& loop : loops) {
      const bool along = loop.extent > 1 && loop.strides[call.inputs.size() + o] == 0;
      reduced = 2 * reduced + (along ? 1 : 0);
    }
    require(reduced == 0 || call.map.outputs[o].reduced,
            "an output that is not reduced has its map's shape");
    groups[reduced].push_back(o);
  }
  if (groups.size() > 1 && groups.contains(0)) {
    std::vector<int>& last = groups.rbegin()->second;
    last.insert(last.end(), groups[0].begin(), groups[0].end());
    groups.erase(0);
  }
  return groups;
}

std::unique_ptr<Kernel> make_passes(const Call& call, Stage stage) {
  const std::vector<Loop> loops = loops_of(call);
  auto sequence = std::make_unique<Sequence>();
  for (const auto& [reduced, outputs] : group_outputs(call, loops)) {
    MapPass pass{.arithmetic = arithmetic_of(call)};
    set_axes(loops, reduced, pass.grid);
    write_pass(call, loops, outputs, pass);
    divide(stage, pass);
    add_pass(call, pass, *sequence);
  }
  return sequence;
}

// A map over no elements only gives its reduced outputs their identity.
std::unique_ptr<Kernel> make_identities(const Call& call) {
  auto sequence = std::make_unique<Sequence>();
  for (int o = 0; o < length(call.outputs); ++o) {
    const TensorSpec& output = call.outputs[o];
    if (volume(output.shape) == 0) continue;
    const bool sum = call.map.outputs[o].combiner == Combiner::sum;
    const MapStep identity{.fn = Fn::constant,
                           .value = sum ? 0 : -std::numeric_limits<double>::infinity()};
    sequence->add(
        make_passes({.outputs = {output}, .map = {output.shape, {identity}, {{0}}}}, Stage::first),
        {}, {Place::output(o)});
  }
  return sequence;
}

}  // namespace
}  // namespace weft::kernels::gpu

namespace weft::kernels {

std::unique_ptr<Kernel> make_map(const Call& call) {
  require(length(call.inputs) + length(call.outputs) <= gpu::kMaxPassTensors,
          "a map has at most kMaxPassTensors tensors");
  require(call.map.outputs.size() == call.outputs.size(), "a map describes each of its outputs");
  if (volume(call.map.shape) == 0) return gpu::make_identities(call);
  if (const std::optional<Call> reorder = as_reorder(call)) return make_copy(*reorder);
  return gpu::make_passes(call, gpu::Stage::first);
}

}  // namespace weft::kernels
