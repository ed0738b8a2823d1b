#include "weft/io/shard_reader.hpp"

#include <fmt/core.h>

#include "weft/base/error.hpp"

namespace weft::io {
namespace {

// Small enough to stay in the cache between the read, the checksum and the copy.
constexpr Index kReadBytes = Index{512} << 10;

}  // namespace

std::uint64_t ShardReader::fill(const Array& array, const TensorShard& shard, Copy to_device) {
  if (!shard.held) return 0;
  const Element element = array.element();
  const std::size_t size = size_of(shard.dtype);
  stored_.resize(kReadBytes);
  std::uint64_t sum = 0;
  int turn = 0;
  for (const Piece& piece : cut_into_pieces(shard.box, kReadBytes / element.bytes)) {
    const Index count = piece.box.volume();
    array.read(piece.box, stored_.data());
    // Replicas read the same pieces, and each piece counts once.
    if (turn++ % shard.replicas == shard.replica) {
      sum += checksum(piece.box, array.shape(), element.bytes, stored_.data());
    }
    const std::byte* values = stored_.data();
    if (element != element_of(shard.dtype)) {
      converted_.resize(count * size);
      if (const auto bad = convert(element, values, count, {}, shard.dtype, converted_.data())) {
        throw InputError(fmt::format("'{}' has the value {}, which {} cannot hold", shard.name,
                                     bad->value, to_string(shard.dtype)));
      }
      values = converted_.data();
    }
    to_device(static_cast<std::byte*>(shard.data) + piece.first * size, values, count * size);
  }
  return sum;
}

std::uint64_t ShardReader::scan(const Array& array, Range elements,
                                const std::function<void(const void*, Index)>& take) {
  const int bytes = array.element().bytes;
  stored_.resize(kReadBytes);
  std::uint64_t sum = 0;
  for (const Piece& piece :
       cut_into_pieces(Box::whole(array.shape()), elements, kReadBytes / bytes)) {
    array.read(piece.box, stored_.data());
    sum += checksum(piece.box, array.shape(), bytes, stored_.data());
    if (take) take(stored_.data(), piece.box.volume() * bytes);
  }
  return sum;
}

}  // namespace weft::io
