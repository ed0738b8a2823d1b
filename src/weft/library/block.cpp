#include "weft/library/block.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "weft/io/element.hpp"
#include "weft/kernels/device.hpp"
#include "weft/library/types.hpp"

namespace weft::library {
namespace {

// An array's elements in memory.
class Strided {
 public:
  template <class Memory>
  explicit Strided(const api::Array<Memory>& array)
      : shape_(array.shape),
        strides_(array.strides.empty() ? dense_strides(shape_) : array.strides),
        element_(static_cast<Index>(size_of(internal(array.dtype)))) {
    while (!shape_.empty() && (strides_.back() == run_ || shape_.back() == 1)) {
      run_ *= shape_.back();
      shape_.pop_back();
      strides_.pop_back();
    }
  }

  // From the first element to the end of the last.
  std::size_t span_bytes() const {
    Index span = run_;
    for (int d = 0; d < length(shape_); ++d) span += (shape_[d] - 1) * strides_[d];
    return span * element_;
  }

  // Calls `visit(byte in the array, byte in a dense copy, bytes)` for each contiguous run.
  template <class Visit>
  void for_each_run(const Visit& visit) const {
    for (Index run = 0, runs = volume(shape_); run < runs; ++run) {
      Index first = 0;
      Index rest = run;
      for (int d = length(shape_) - 1; d >= 0; --d) {
        first += rest % shape_[d] * strides_[d];
        rest /= shape_[d];
      }
      visit(first * element_, run * run_ * element_, run_ * element_);
    }
  }

 private:
  Shape shape_;  // without the dims within a run
  Shape strides_;
  Index element_;
  Index run_ = 1;
};

std::vector<std::byte> on_host(const void* device, std::size_t bytes) {
  std::vector<std::byte> copy(bytes);
  kernels::copy_to_host(copy.data(), device, bytes);
  return copy;
}

}  // namespace

Block::Block(Box of, DType as)
    : box(std::move(of)), dtype(as), bytes(box.volume() * size_of(dtype)) {}

template <class Memory>
Box box_of(const api::Array<Memory>& array, const std::string& what) {
  constexpr Index kLimit = Index{1} << 48;
  for (const auto& [name, list] :
       {std::pair{"shape", &array.shape}, {"offset", &array.offset}, {"strides", &array.strides}}) {
    if (!list->empty() && list->size() != array.shape.size()) {
      throw InputError(fmt::format("{} has shape {}, but {} {}", what, to_string(array.shape), name,
                                   to_string(*list)));
    }
    if (std::ranges::any_of(*list, [](Index n) { return n < 0 || n > kLimit; }))
      throw InputError(fmt::format("{} cannot have {} {}", what, name, to_string(*list)));
  }
  Box box = Box::whole(array.shape);
  for (int d = 0; d < length(array.offset); ++d)
    box.ranges[d] = {array.offset[d], array.offset[d] + array.shape[d]};
  if (array.data == nullptr && !contains(array.shape, 0))
    throw InputError(fmt::format("{} has shape {}, but no memory", what, to_string(array.shape)));
  return box;
}

template Box box_of(const api::Input&, const std::string&);
template Box box_of(const api::Output&, const std::string&);

Block read_array(const api::Input& array, const Box& box) {
  Block block(box, internal(array.dtype));
  if (box.empty()) return block;
  const Strided strided(array);
  const auto staged =
      array.on_device ? on_host(array.data, strided.span_bytes()) : std::vector<std::byte>();
  const auto* from = array.on_device ? staged.data() : static_cast<const std::byte*>(array.data);
  strided.for_each_run([&](Index at, Index dense, Index bytes) {
    std::memcpy(block.bytes.data() + dense, from + at, bytes);
  });
  return block;
}

// On a device, what lies between the elements makes the round trip with them.
void write_array(const Block& block, const api::Output& array) {
  if (block.box.empty()) return;
  const Strided strided(array);
  auto staged =
      array.on_device ? on_host(array.data, strided.span_bytes()) : std::vector<std::byte>();
  auto* to = array.on_device ? staged.data() : static_cast<std::byte*>(array.data);
  strided.for_each_run([&](Index at, Index dense, Index bytes) {
    std::memcpy(to + at, block.bytes.data() + dense, bytes);
  });
  if (array.on_device) kernels::copy_to_device(array.data, staged.data(), staged.size());
}

void check_kind(DType given, DType own, const std::string& what) {
  if (is_float(given) == is_float(own)) return;
  throw InputError(
      fmt::format("{} is {}, but the model has {}", what, to_string(given), to_string(own)));
}

Block converted(Block block, DType dtype, const std::string& what) {
  if (block.dtype == dtype) return block;
  Block result(block.box, dtype);
  if (const auto bad = io::convert(io::element_of(block.dtype), block.bytes.data(),
                                   block.box.volume(), {}, dtype, result.bytes.data())) {
    throw InputError(fmt::format("{} has {} at {}, which {} cannot hold", what, bad->value,
                                 place_in(block.box, bad->index), to_string(dtype)));
  }
  return result;
}

std::string place_in(const Box& box, Index element) {
  Shape at = box.offset();
  for (int d = length(at) - 1; d >= 0; --d) {
    at[d] += element % box.ranges[d].size();
    element /= box.ranges[d].size();
  }
  return to_string(at);
}

}  // namespace weft::library
