#include "support/arrays.hpp"

#include <fmt/format.h>

#include <cmath>
#include <cstring>
#include <set>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/base/philox.hpp"
#include "weft/kernels/device.hpp"
#include "weft/runtime/session.hpp"

namespace weft::test {
namespace {

void check_replicas(const std::string& name, const std::vector<const Piece*>& replicas) {
  const Piece& first = *replicas.front();
  std::set<int> numbers;
  for (const Piece* piece : replicas) {
    if (piece->replicas != length(replicas) || piece->replica < 0 ||
        piece->replica >= piece->replicas || !numbers.insert(piece->replica).second) {
      throw Error(fmt::format("{}: {} ranks hold {}, and rank {} calls itself replica {} of {}",
                              name, replicas.size(), to_string(first.box), piece->rank,
                              piece->replica, piece->replicas));
    }
    const std::size_t bytes = first.values.size() * sizeof(double);
    if (std::memcmp(piece->values.data(), first.values.data(), bytes) != 0) {
      throw Error(fmt::format("{}: the replicas of {} on ranks {} and {} differ", name,
                              to_string(first.box), first.rank, piece->rank));
    }
  }
}

}  // namespace

std::string difference(const std::string& name, const Array& actual, const Array& expected,
                       Tolerance tolerance) {
  if (actual.shape != expected.shape || actual.values.size() != expected.values.size()) {
    return fmt::format("{} has shape {}, not {}\n", name, to_string(actual.shape),
                       to_string(expected.shape));
  }
  double largest = 0;
  for (const double value : expected.values) largest = std::max(largest, std::abs(value));
  double worst_error = tolerance.absolute + tolerance.relative * largest;
  int worst = -1;
  for (int i = 0; i < length(actual.values); ++i) {
    const double error = std::abs(actual.values[i] - expected.values[i]);
    if (std::isfinite(error) && error <= worst_error) continue;
    worst = i;
    worst_error = error;
    if (!std::isfinite(error)) break;
  }
  if (worst < 0) return {};
  return fmt::format("{}: element {} of {} is {}, not {} (off by {:.2g} of the largest)\n", name,
                     worst, to_string(actual.shape), actual.values[worst], expected.values[worst],
                     worst_error / largest);
}

std::string difference(const Arrays& actual, const Arrays& expected, Tolerance tolerance) {
  std::string lines;
  for (const auto& [name, array] : expected) {
    const auto found = actual.find(name);
    lines += found == actual.end() ? name + " is missing\n"
                                   : difference(name, found->second, array, tolerance);
  }
  return lines;
}

double noise(const std::string& name, Index step, Index index) {
  const PhiloxBlock block = philox(stable_hash(name), index, step);
  return ((block.a >> 10U) + 0.5) * 0x1p-21 - 1;
}

std::vector<Index> global_indices(const Box& box, const Shape& shape) {
  std::vector<Index> indices{0};
  for (int dim = 0; dim < length(shape); ++dim) {
    const Range range = box.ranges[dim];
    std::vector<Index> longer;
    longer.reserve(indices.size() * range.size());
    for (const Index outer : indices) {
      for (Index i = range.lo; i < range.hi; ++i) longer.push_back(outer * shape[dim] + i);
    }
    indices = std::move(longer);
  }
  return indices;
}

std::vector<double> read_shard(const Shard& shard) {
  if (!shard.held || shard.box.empty()) return {};
  std::vector<double> values(shard.box.volume());
  std::vector<std::byte> bytes(values.size() * size_of(shard.dtype));
  kernels::copy_to_host(bytes.data(), shard.data, bytes.size());
  for (int i = 0; i < length(values); ++i) values[i] = load_element(shard.dtype, bytes.data(), i);
  return values;
}

void write_shard(const Shard& shard, const std::vector<double>& values) {
  if (values.empty()) return;
  std::vector<std::byte> bytes(values.size() * size_of(shard.dtype));
  for (int i = 0; i < length(values); ++i) store_element(shard.dtype, bytes.data(), i, values[i]);
  kernels::copy_to_device(shard.data, bytes.data(), bytes.size());
}

Array assemble(const std::string& name, const Shape& shape, const std::vector<Piece>& pieces) {
  std::map<std::string, std::vector<const Piece*>> by_box;
  for (const Piece& piece : pieces) {
    if (!piece.values.empty()) by_box[to_string(piece.box)].push_back(&piece);
  }
  Array whole{shape, std::vector<double>(volume(shape))};
  std::vector<int> covered(whole.values.size());
  for (const auto& [box, replicas] : by_box) {
    check_replicas(name, replicas);
    const Piece& piece = *replicas.front();
    if (piece.box.ranges.size() != shape.size() || !Box::whole(shape).covers(piece.box)) {
      throw Error(fmt::format("{}: {} lies outside {}", name, box, to_string(shape)));
    }
    const std::vector<Index> indices = global_indices(piece.box, shape);
    for (int i = 0; i < length(indices); ++i) {
      whole.values[indices[i]] = piece.values[i];
      ++covered[indices[i]];
    }
  }
  for (int i = 0; i < length(covered); ++i) {
    if (covered[i] == 1) continue;
    throw Error(fmt::format("{}: {} different shards hold element {} of {}", name, covered[i], i,
                            to_string(shape)));
  }
  return whole;
}

}  // namespace weft::test
