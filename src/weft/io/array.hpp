#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "weft/base/shape.hpp"
#include "weft/io/element.hpp"

namespace weft::io {

class InputFile;

// An array in a file of any format. Its errors are InputErrors that name the file.
class Array {
 public:
  Array(Shape shape, Element element) : shape_(std::move(shape)), element_(element) {}
  Array(const Array&) = delete;
  Array& operator=(const Array&) = delete;
  virtual ~Array() = default;

  const Shape& shape() const { return shape_; }
  Element element() const { return element_; }
  // Reads a box that is not empty, dense and row-major, with the elements as they are stored.
  virtual void read(const Box& box, void* out) const = 0;
  // For messages: "sample 3 of a.npy". `file` is the path that the array was opened by.
  virtual std::string locate(Index sample, const std::string& file) const;

  // Closes its file and drops its cache, until the next read.
  virtual void release() const {}
  // The most that its cache takes.
  virtual Index cache_bytes() const { return 0; }

 private:
  Shape shape_;
  Element element_;
};

// The size of an array whose shape comes from a file; nothing if no real array has such a shape.
std::optional<Index> checked_bytes(const Shape& shape, int element_bytes);

// Elements that lie one after the other from byte `offset` on. Refuses a file that is too short.
std::unique_ptr<Array> dense_array(std::shared_ptr<const InputFile> file, Index offset,
                                   const Shape& shape, Element element, bool column_major = false);

// Row i is the `window` elements of a one-dimensional array from offset + i * stride on.
std::unique_ptr<Array> windows(std::unique_ptr<Array> stream, Index window, Index stride,
                               Index offset);

}  // namespace weft::io
