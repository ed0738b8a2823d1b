#include "weft/io/array.hpp"

#include <fmt/core.h>

#include <cstring>
#include <vector>

#include "weft/base/error.hpp"
#include "weft/io/file.hpp"

namespace weft::io {
namespace {

// Reading across gaps is cheaper than a system call for each run, up to about a page a run.
constexpr Index kGapBytes = 4096;
constexpr Index kSpanBytes = Index{256} << 10;

class DenseArray : public Array {
 public:
  DenseArray(std::shared_ptr<const InputFile> file, Index offset, const Shape& shape,
             Element element, Shape strides)
      : Array(shape, element),
        file_(std::move(file)),
        offset_(offset),
        strides_(std::move(strides)) {
    for (Index& stride : strides_) stride *= element.bytes;
  }

  void read(const Box& box, void* out) const override {
    Walk walk{.run = element().bytes};
    Index offset = offset_;
    Index out_stride = element().bytes;
    for (int d = length(strides_) - 1; d >= 0; --d) {
      const Index extent = box.ranges[d].size();
      offset += box.ranges[d].lo * strides_[d];
      if (strides_[d] == walk.run && out_stride == walk.run) {
        walk.run *= extent;
      } else if (extent > 1) {
        walk.loops.push_back({extent, strides_[d], out_stride});
      }
      out_stride *= extent;
    }
    std::ranges::sort(walk.loops, std::greater{}, &Loop::file_stride);
    gather(walk, offset, static_cast<std::byte*>(out));
  }

  void release() const override { file_->release(); }

 private:
  // All in bytes.
  struct Loop {
    Index count;
    Index file_stride;
    Index out_stride;
  };
  struct Walk {
    Index run;
    std::vector<Loop> loops;  // outermost in the file first
    std::vector<std::byte> span;
  };

  static void scatter(const Walk& walk, int depth, const std::byte* in, std::byte* out) {
    if (depth == length(walk.loops)) {
      std::memcpy(out, in, walk.run);
      return;
    }
    const Loop& loop = walk.loops[depth];
    for (Index i = 0; i < loop.count; ++i) {
      scatter(walk, depth + 1, in + i * loop.file_stride, out + i * loop.out_stride);
    }
  }

  // Halves the outermost loop until what is left is one run, or dense enough for one read.
  void gather(Walk& walk, Index offset, std::byte* out) const {
    Index span = walk.run;
    Index runs = 1;
    for (const Loop& loop : walk.loops) {
      span += (loop.count - 1) * loop.file_stride;
      runs *= loop.count;
    }
    if (runs == 1) {
      file_->read(offset, walk.run, out);
    } else if (span <= kSpanBytes && span <= runs * (walk.run + kGapBytes)) {
      walk.span.resize(span);
      file_->read(offset, span, walk.span.data());
      scatter(walk, 0, walk.span.data(), out);
    } else {
      Loop& loop = *std::ranges::find_if(walk.loops, [](const Loop& l) { return l.count > 1; });
      const Index count = loop.count;
      const Index half = count / 2;
      loop.count = half;
      gather(walk, offset, out);
      loop.count = count - half;
      gather(walk, offset + half * loop.file_stride, out + half * loop.out_stride);
      loop.count = count;
    }
  }

  std::shared_ptr<const InputFile> file_;
  Index offset_;
  Shape strides_;
};

class Windows : public Array {
 public:
  Windows(std::unique_ptr<Array> stream, const Shape& shape, Index stride, Index offset)
      : Array(shape, stream->element()),
        stream_(std::move(stream)),
        stride_(stride),
        offset_(offset) {}

  void read(const Box& box, void* out) const override {
    const Range columns = box.ranges[1];
    auto* row_out = static_cast<std::byte*>(out);
    for (Index row = box.ranges[0].lo; row < box.ranges[0].hi; ++row) {
      const Index start = offset_ + row * stride_;
      stream_->read({{{start + columns.lo, start + columns.hi}}}, row_out);
      row_out += columns.size() * element().bytes;
    }
  }

 private:
  std::unique_ptr<Array> stream_;
  Index stride_;
  Index offset_;
};

}  // namespace

std::string Array::locate(Index sample, const std::string& file) const {
  return fmt::format("sample {} of {}", sample, file);
}

std::optional<Index> checked_bytes(const Shape& shape, int element_bytes) {
  constexpr Index kLimit = Index{1} << 60;
  Index bytes = element_bytes;
  for (const Index extent : shape) {
    if (extent < 0 || extent > kLimit / bytes) return std::nullopt;
    bytes *= std::max<Index>(extent, 1);
  }
  return contains(shape, 0) ? 0 : bytes;
}

std::unique_ptr<Array> dense_array(std::shared_ptr<const InputFile> file, Index offset,
                                   const Shape& shape, Element element, bool column_major) {
  const std::optional<Index> bytes = checked_bytes(shape, element.bytes);
  if (!bytes) throw InputError(file->path(), "the shape " + to_string(shape) + " is impossible");
  const Index end = offset + *bytes;
  const Index bound = file->size_bound();
  if (end > bound || file->size_up_to(end) < end) {
    throw InputError(file->path(),
                     fmt::format("truncated: an array of shape {} needs {} bytes, and it has {}{}",
                                 to_string(shape), end, end > bound ? "at most " : "",
                                 end > bound ? bound : file->size()));
  }
  Shape strides = dense_strides(column_major ? Shape(shape.rbegin(), shape.rend()) : shape);
  if (column_major) std::ranges::reverse(strides);
  return std::make_unique<DenseArray>(std::move(file), offset, shape, element, std::move(strides));
}

std::unique_ptr<Array> windows(std::unique_ptr<Array> stream, Index window, Index stride,
                               Index offset) {
  const Index available = stream->shape().at(0) - offset;
  const Index count = available < window ? 0 : (available - window) / stride + 1;
  return std::make_unique<Windows>(std::move(stream), Shape{count, window}, stride, offset);
}

}  // namespace weft::io
