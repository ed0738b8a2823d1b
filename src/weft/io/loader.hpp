#pragma once

#include <cstddef>
#include <memory>
#include <vector>

#include "weft/io/dataset.hpp"

namespace weft::io {

// Reads this rank's boxes of a data set one batch ahead, on a thread that makes no MPI call.
//
//   const auto& buffers = loader.fetch(batch, boxes);
//   loader.prefetch(next_batch, next_boxes);
//   ... copy buffers[i] to the input of boxes[i], and run the step ...
class Loader {
 public:
  using Buffers = std::vector<std::vector<std::byte>>;

  // The data set must outlive the loader, and is read only through it meanwhile.
  explicit Loader(const Dataset& dataset);
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader();

  // One host buffer for each box, valid until the next fetch. Takes what was prefetched if that
  // is the same request, and otherwise reads now. Throws InputError for a bad sample, and only on
  // the ranks that read it.
  const Buffers& fetch(const Batch& batch, const std::vector<InputBox>& boxes);
  // A hint, which may be left out or never fetched. Its errors wait for the fetch.
  void prefetch(const Batch& batch, const std::vector<InputBox>& boxes);

 private:
  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace weft::io
