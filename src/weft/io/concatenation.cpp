#include "weft/io/concatenation.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "weft/base/error.hpp"

namespace weft::io {
namespace {

constexpr int kMostOpenFiles = 32;
constexpr Index kMostCacheBytes = Index{256} << 20;

struct Part {
  std::string file;
  std::unique_ptr<Array> array;
  Index first = 0;  // its first row in the whole
};

class Concatenation : public Array {
 public:
  Concatenation(const Shape& shape, Element element, std::vector<Part> parts)
      : Array(shape, element), parts_(std::move(parts)) {}

  void read(const Box& box, void* out) const override {
    auto* next = static_cast<std::byte*>(out);
    Box local = box;
    for (Index row = box.ranges[0].lo; row < box.ranges[0].hi; row += local.ranges[0].size()) {
      const Part& part = part_at(row);
      const Array& array = *part.array;
      local.ranges[0] = {row - part.first,
                         std::min(box.ranges[0].hi - part.first, array.shape()[0])};
      make_room_for(array);
      if (array.element() == element()) {
        array.read(local, next);
      } else {
        std::vector<std::byte> stored(local.volume() * array.element().bytes);
        array.read(local, stored.data());
        convert(array.element(), stored.data(), local.volume(), {}, DType::f64, next);
      }
      next += local.volume() * element().bytes;
    }
  }

  std::string locate(Index sample, const std::string& /*pattern*/) const override {
    const Part& part = part_at(sample);
    return part.array->locate(sample - part.first, part.file);
  }

 private:
  const Part& part_at(Index row) const {
    return *std::prev(std::ranges::upper_bound(parts_, row, {}, &Part::first));
  }

  // Releases the arrays that were used longest ago.
  void make_room_for(const Array& array) const {
    if (std::erase(open_, &array) == 0) cache_bytes_ += array.cache_bytes();
    while (!open_.empty() && (length(open_) >= kMostOpenFiles || cache_bytes_ > kMostCacheBytes)) {
      open_.front()->release();
      cache_bytes_ -= open_.front()->cache_bytes();
      open_.erase(open_.begin());
    }
    open_.push_back(&array);
  }

  std::vector<Part> parts_;
  mutable std::vector<const Array*> open_;
  mutable Index cache_bytes_ = 0;
};

Shape sample_shape(const Array& array) { return {array.shape().begin() + 1, array.shape().end()}; }

}  // namespace

std::unique_ptr<Array> concatenate(
    std::vector<MatchedFile>& files,
    const std::function<std::unique_ptr<Array>(MatchedFile&)>& open) {
  if (files.size() == 1) return open(files[0]);
  std::vector<Part> parts;
  std::unique_ptr<Array> none;
  Shape shape{0};
  Element element;
  for (MatchedFile& match : files) {
    const std::string& file = match.path;
    std::unique_ptr<Array> array = open(match);
    array->release();
    // A writer that had no samples may not have known their shape.
    if (array->shape()[0] == 0) {
      if (!none) none = std::move(array);
      continue;
    }
    const Index first = shape[0];
    if (parts.empty()) {
      shape = array->shape();
      element = array->element();
    } else if (sample_shape(*array) != sample_shape(*parts[0].array)) {
      throw InputError(file, fmt::format("its samples have shape {}, but those of {} have {}",
                                         to_string(sample_shape(*array)), parts[0].file,
                                         to_string(sample_shape(*parts[0].array))));
    }
    if (array->element() != element) element = element_of(DType::f64);
    shape[0] = first + array->shape()[0];
    if (!checked_bytes(shape, element.bytes)) {
      throw InputError(file, "with the files before it, it makes an array of impossible size");
    }
    parts.push_back({file, std::move(array), first});
  }
  if (parts.empty()) return none;
  return std::make_unique<Concatenation>(shape, element, std::move(parts));
}

}  // namespace weft::io
