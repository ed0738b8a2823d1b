#include "weft/io/ragged.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"

namespace weft::io {
namespace {

// 2 GiB of offsets on each rank.
constexpr Index kMostSequences = Index{1} << 28;

Shape padded_shape(const Array& values, const Array& offsets, Index longest,
                   const std::string& file) {
  const Shape& given = offsets.shape();
  if (given.size() != 1 || given[0] < 1 || given[0] > kMostSequences + 1) {
    throw InputError(
        file, fmt::format("its offsets have shape {}, but must be a list with one more entry than "
                          "there are sequences, of which there may be 2^28",
                          to_string(given)));
  }
  if (values.shape().empty()) throw InputError(file, "its values are a single number");
  Shape shape = values.shape();
  shape[0] = longest;
  shape.insert(shape.begin(), given[0] - 1);
  return shape;
}

}  // namespace

RaggedArray::RaggedArray(std::unique_ptr<Array> values, const Array& offsets, Index longest,
                         const std::string& file)
    : Array(padded_shape(*values, offsets, longest, file), values->element()),
      values_(std::move(values)),
      offsets_(offsets.shape()[0]) {
  const Index count = offsets.shape()[0];
  std::vector<std::byte> stored(count * offsets.element().bytes);
  offsets.read(Box::whole({count}), stored.data());
  if (const auto bad =
          convert(offsets.element(), stored.data(), count, {}, DType::i64, offsets_.data())) {
    throw InputError(
        file, fmt::format("offset {} is {}, which is no whole number", bad->index, bad->value));
  }
  if (const auto fall = std::ranges::is_sorted_until(offsets_); fall != offsets_.end()) {
    throw InputError(
        file, fmt::format("offset {} is {}, less than the {} before it; offsets are where the "
                          "sequences start, not their lengths",
                          fall - offsets_.begin(), *fall, fall[-1]));
  }
  if (offsets_.front() != 0 || offsets_.back() != values_->shape()[0]) {
    throw InputError(
        file, fmt::format(
                  "its offsets run from {} to {}, but must run from 0 to {}, the number of values",
                  offsets_.front(), offsets_.back(), values_->shape()[0]));
  }
}

void RaggedArray::read(const Box& box, void* out) const {
  const Index sample = box.ranges[0].lo;
  require(box.ranges[0].size() == 1 && box.ranges[1].hi <= length(sample), "padding is never read");
  Box entries{{box.ranges.begin() + 1, box.ranges.end()}};
  entries.ranges[0].lo += offsets_[sample];
  entries.ranges[0].hi += offsets_[sample];
  values_->read(entries, out);
}

}  // namespace weft::io
