#include "weft/io/ragged.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"

namespace weft::io {
namespace {

// 2 GiB of offsets on each rank.
constexpr Index kMostSequences = Index{1} << 28;
constexpr Index kBlock = Index{1} << 16;

Shape padded_shape(Shape shape, Index sequences, Index longest) {
  shape[0] = longest;
  shape.insert(shape.begin(), sequences);
  return shape;
}

}  // namespace

void append_offsets(const Array& offsets, const Array& values, const std::string& file,
                    Shape& all) {
  const Shape& given = offsets.shape();
  if (given.size() != 1 || given[0] < 1 || given[0] - 1 + std::ssize(all) - 1 > kMostSequences) {
    throw InputError(
        file, fmt::format("its offsets have shape {}, but must be a list with one more entry than "
                          "there are sequences, of which there may be 2^28",
                          to_string(given)));
  }
  if (values.shape().empty()) throw InputError(file, "its values are a single number");
  const Index start = all.back();
  const Index count = values.shape()[0];
  if (!checked_bytes({start + count}, 1)) throw InputError(file, "it has impossibly many values");
  Index first = 0;
  Index last = 0;
  Shape stored(std::min(kBlock, given[0]));
  Shape block(stored.size());
  for (Index done = 0; done < given[0]; done += kBlock) {
    const Index size = std::min(kBlock, given[0] - done);
    offsets.read({{{done, done + size}}}, stored.data());
    if (const auto bad =
            convert(offsets.element(), stored.data(), size, {}, DType::i64, block.data())) {
      throw InputError(file, fmt::format("offset {} is {}, which is no whole number",
                                         done + bad->index, bad->value));
    }
    if (done == 0) first = last = block[0];
    for (Index i = done == 0 ? 1 : 0; i < size; last = block[i++]) {
      if (block[i] < last) {
        throw InputError(
            file, fmt::format("offset {} is {}, less than the {} before it; offsets are where the "
                              "sequences start, not their lengths",
                              done + i, block[i], last));
      }
      all.push_back(start + std::min(block[i], count));
    }
  }
  if (first != 0 || last != count) {
    throw InputError(
        file, fmt::format(
                  "its offsets run from {} to {}, but must run from 0 to {}, the number of values",
                  first, last, count));
  }
}

RaggedArray::RaggedArray(std::unique_ptr<Array> values, Shape offsets, Index longest)
    : Array(padded_shape(values->shape(), std::ssize(offsets) - 1, longest), values->element()),
      values_(std::move(values)),
      offsets_(std::move(offsets)) {}

void RaggedArray::read(const Box& box, void* out) const {
  const Index sample = box.ranges[0].lo;
  require(box.ranges[0].size() == 1 && box.ranges[1].hi <= length(sample), "padding is never read");
  Box entries{{box.ranges.begin() + 1, box.ranges.end()}};
  entries.ranges[0].lo += offsets_[sample];
  entries.ranges[0].hi += offsets_[sample];
  values_->read(entries, out);
}

}  // namespace weft::io
