#include "weft/io/pieces.hpp"

#include <cstring>

namespace weft::io {
namespace {

// For one index this is a bijection of the bits, so no change to a single element goes unseen.
template <class Bits>
std::uint64_t checksum_run(const std::byte* data, Index first, Index count) {
  constexpr std::uint64_t kStep = 0x9E3779B97F4A7C15U;
  std::uint64_t position = kStep * static_cast<std::uint64_t>(first);
  std::uint64_t sum = 0;
  for (Index i = 0; i < count; ++i, data += sizeof(Bits)) {
    Bits bits = 0;
    std::memcpy(&bits, data, sizeof(Bits));
    position += kStep;
    std::uint64_t x = position + bits;
    x = (x ^ (x >> 32U)) * 0xD6E8FEB86659FD93U;
    sum += x ^ (x >> 32U);
  }
  return sum;
}

}  // namespace

std::vector<Piece> cut_into_pieces(const Box& box, Range elements, Index limit) {
  const Shape strides = dense_strides(box.shape());
  std::vector<Piece> pieces;
  for (Index first = elements.lo; first < elements.hi; first += pieces.back().box.volume()) {
    const Index room = std::min(limit, elements.hi - first);
    Piece piece{box, first};
    // Narrows dims to one index, down to the first of which whole slices fit.
    for (int d = 0; d < length(strides); ++d) {
      Range& range = piece.box.ranges[d];
      range.lo += first / strides[d] % range.size();
      const bool fits = first % strides[d] == 0 && strides[d] <= room;
      range.hi = std::min(range.hi, range.lo + (fits ? room / strides[d] : 1));
      if (fits) break;
    }
    pieces.push_back(std::move(piece));
  }
  return pieces;
}

std::vector<Piece> cut_into_pieces(const Box& box, Index limit) {
  return cut_into_pieces(box, {0, box.volume()}, limit);
}

Box relative_to(Box part, const Box& box) {
  for (int d = 0; d < length(part.ranges); ++d) {
    part.ranges[d].lo -= box.ranges[d].lo;
    part.ranges[d].hi -= box.ranges[d].lo;
  }
  return part;
}

Index run_length(const Box& box, const Shape& shape) {
  Index run = 1;
  for (int d = length(shape) - 1; d >= 0; --d) {
    run *= box.ranges[d].size();
    if (box.ranges[d].size() != shape[d]) break;
  }
  return run;
}

void for_each_run(const Box& box, const Shape& shape,
                  const std::function<void(Index, Index, Index)>& visit) {
  const Shape strides = dense_strides(shape);
  const Index run = run_length(box, shape);
  const Index count = box.volume();
  for (Index local = 0; local < count; local += run) {
    Index global = 0;
    Index rest = local;
    for (int d = length(shape) - 1; d >= 0; --d) {
      const Range& range = box.ranges[d];
      global += (range.lo + rest % range.size()) * strides[d];
      rest /= range.size();
    }
    visit(global, local, run);
  }
}

std::uint64_t checksum(const Box& box, const Shape& shape, int element_bytes, const void* data) {
  const auto of_run = element_bytes == 8   ? checksum_run<std::uint64_t>
                      : element_bytes == 4 ? checksum_run<std::uint32_t>
                      : element_bytes == 2 ? checksum_run<std::uint16_t>
                                           : checksum_run<std::uint8_t>;
  std::uint64_t sum = 0;
  for_each_run(box, shape, [&](Index global, Index local, Index count) {
    sum += of_run(static_cast<const std::byte*>(data) + local * element_bytes, global, count);
  });
  return sum;
}

}  // namespace weft::io
