#include "weft/library/given_batch.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>

#include "weft/base/names.hpp"
#include "weft/io/pieces.hpp"
#include "weft/kernels/device.hpp"
#include "weft/library/types.hpp"

namespace weft::library {
namespace {

Shape with_rows(Index rows, Shape sample) {
  sample.insert(sample.begin(), rows);
  return sample;
}

Index integer_at(const Block& block, Index element) {
  const void* values = block.bytes.data();
  return block.dtype == DType::i32 ? static_cast<const std::int32_t*>(values)[element]
                                   : static_cast<const Index*>(values)[element];
}

// What the application has past a sequence's end may be anything, even NaN.
void clear_padding(Block& block, const Shape& lengths) {
  const Range rows = block.box.ranges[0];
  const Range times = block.box.ranges[1];
  const Index entry = static_cast<Index>(block.bytes.size()) / rows.size() / times.size();
  for (Index row = 0; row < rows.size(); ++row) {
    const Index kept = std::clamp(lengths[rows.lo + row], times.lo, times.hi) - times.lo;
    std::fill_n(block.bytes.begin() + (row * times.size() + kept) * entry,
                (times.size() - kept) * entry, std::byte{0});
  }
}

void check_limit(const IndexLimit& limit, const Block& block, const Shape* lengths,
                 const std::string& what) {
  for (Index row = block.box.ranges[0].lo; row < block.box.ranges[0].hi; ++row) {
    Box part = limit.part;
    part.ranges.insert(part.ranges.begin(), {row, row + 1});
    if (lengths != nullptr) {
      Range& times = part.ranges[1];
      times.hi = std::clamp((*lengths)[row], times.lo, times.hi);
    }
    part = io::relative_to(intersect(part, block.box), block.box);
    io::for_each_run(part, block.box.shape(), [&](Index first, Index, Index count) {
      for (Index i = first; i < first + count; ++i) {
        const Index value = integer_at(block, i);
        const bool blank = value == limit.reserved;
        if (!blank && ((value >= 0 && value < limit.limit) || value == limit.ignored)) continue;
        throw InputError(
            fmt::format("{} has {} at {}, {} of layer '{}'", what, value, place_in(block.box, i),
                        blank ? "which is the blank"
                              : fmt::format("outside the range 0 to {}", limit.limit - 1),
                        limit.layer));
      }
    });
  }
}

}  // namespace

GivenBatch::GivenBatch(const Deck& deck, const api::Batch& batch, Index rows,
                       const comm::World& world, Exchange& exchange)
    : deck_(deck), rows_(rows), world_(world), exchange_(exchange) {
  for (const RaggedDim& dim : deck.data.ragged) specs_.push_back({dim.input(), {}, DType::i32});
  specs_.insert(specs_.end(), deck.inputs.begin(), deck.inputs.end());

  std::vector<NamedBox> boxes;
  world.together([&] {
    for (const auto& [name, array] : batch.inputs) {
      take(name, array);
      boxes.push_back({name, own_.contains(name) ? own_[name][0].box : Box::whole({0})});
    }
  });
  spreads_ = exchange.gather(boxes);
  for (const RaggedDim& dim : deck.data.ragged) share_lengths(dim);
  world.together([&] {
    for (const InputSpec& input : deck.inputs) {
      if (!spreads_.contains(input.name)) continue;
      check_cover(input);
      for (Block& block : own_[input.name]) check_values(input, block);
    }
  });
}

const InputSpec& GivenBatch::spec_of(const std::string& name) const {
  const auto found = std::ranges::find(specs_, name, &InputSpec::name);
  if (found != specs_.end()) return *found;
  std::vector<std::string> names(specs_.size());
  std::ranges::transform(specs_, names.begin(), &InputSpec::name);
  throw InputError(fmt::format("rank {} gives '{}', but the model has no such input{}",
                               world_.rank(), name, suggestion(name, names)));
}

std::string GivenBatch::describe(const std::string& name) const {
  return fmt::format("input '{}' on rank {}", name, world_.rank());
}

void GivenBatch::take(const std::string& name, const api::Input& array) {
  const InputSpec& input = spec_of(name);
  const Box box = box_of(array, describe(name));
  const Shape shape = with_rows(rows_, input.sample_shape);
  if (array.shape.size() != shape.size() ||
      (!contains(array.shape, 0) && !Box::whole(shape).covers(box))) {
    throw InputError(fmt::format("{} is the box {}, which is no part of shape {}", describe(name),
                                 to_string(box), to_string(shape)));
  }
  check_kind(internal(array.dtype), input.dtype, describe(name));
  if (!contains(array.shape, 0)) own_[name].push_back(read_array(array, box));
}

void GivenBatch::share_lengths(const RaggedDim& dim) {
  const std::string name = dim.input();
  if (!spreads_.contains(name)) return;
  std::vector<double> lengths;
  world_.together([&] {
    check_cover(spec_of(name));
    lengths.resize(rows_);
    for (Block& block : own_[name]) {
      const Range rows = block.box.ranges[0];
      for (Index i = 0; i < rows.size(); ++i) {
        const Index value = integer_at(block, i);
        if (value < 0 || value > dim.buckets.back()) {
          throw InputError(fmt::format("{} has {} at [{}], outside the range 0 to {}",
                                       describe(name), value, rows.lo + i, dim.buckets.back()));
        }
        lengths[rows.lo + i] = static_cast<double>(value);
      }
      block = converted(std::move(block), DType::i32, describe(name));
    }
  });
  world_.all_reduce(lengths, Combiner::sum);
  lengths_[dim.name].assign(lengths.begin(), lengths.end());
}

// Boxes within the array that do not overlap cover it if their volumes add up to its own. Each rank
// looks for overlaps with its own box, so a gap can be hidden only from a rank that has none.
void GivenBatch::check_cover(const InputSpec& input) const {
  const Spread& spread = spreads_.at(input.name);
  Shape shape = with_rows(rows_, input.sample_shape);
  if (!input.ragged.empty()) {
    if (!lengths_.contains(input.ragged)) {
      throw InputError(fmt::format("input '{}' is ragged, so the batch needs '{}'", input.name,
                                   lengths_name(input.ragged)));
    }
    // The application pads as far as it likes.
    shape[1] = std::ranges::max(lengths_.at(input.ragged));
    for (const Piece& piece : spread) shape[1] = std::max(shape[1], piece.box.ranges[1].hi);
  }
  const auto own = std::ranges::find(spread, world_.rank(), &Piece::peer);
  Index covered = 0;
  for (const Piece& piece : spread) {
    covered += piece.box.volume();
    if (own == spread.end() || piece.peer == own->peer) continue;
    if (const Box both = intersect(own->box, piece.box); !both.empty()) {
      throw InputError(fmt::format("ranks {} and {} both give {} of input '{}'", own->peer,
                                   piece.peer, to_string(both), input.name));
    }
  }
  if (covered < volume(shape)) {
    throw InputError(
        fmt::format("the ranks' boxes of input '{}' leave a gap: they have {} of the {} elements "
                    "of shape {}",
                    input.name, covered, volume(shape), to_string(shape)));
  }
}

void GivenBatch::check_values(const InputSpec& input, Block& block) const {
  const Shape* lengths = input.ragged.empty() ? nullptr : &lengths_.at(input.ragged);
  if (lengths != nullptr) clear_padding(block, *lengths);
  block = converted(std::move(block), input.dtype, describe(input.name));
  if (is_float(input.dtype)) return;
  for (const IndexLimit& limit : input.limits)
    check_limit(limit, block, lengths, describe(input.name));
}

Shape GivenBatch::padded() const {
  Shape extents;
  bool longest = true;
  for (const RaggedDim& dim : deck_.data.ragged) {
    const auto given = lengths_.find(dim.name);
    const Index needed = given == lengths_.end() ? 0 : std::ranges::max(given->second);
    extents.push_back(given == lengths_.end() ? dim.buckets.back()
                                              : *std::ranges::lower_bound(dim.buckets, needed));
    longest = longest && extents.back() == dim.buckets.back();
  }
  return longest ? Shape{} : extents;
}

void GivenBatch::feed(Executable& program, const Spreads& needed) {
  for (const auto& entry : needed) {
    if (!spreads_.contains(entry.first))
      throw comm::AgreedInputError(fmt::format("no rank gives input '{}'", entry.first));
  }
  for (const auto& [name, boxes] : needed) {
    const std::vector<Block> blocks =
        exchange_.move(spec_of(name).dtype, spreads_.at(name), own_[name], boxes);
    auto block = blocks.begin();
    for (const Shard& shard : program.inputs()) {
      if (shard.name != name) continue;
      require(shard.dtype == block->dtype, "a program's input has the dtype that the deck gives");
      kernels::copy_to_device(shard.data, (block++)->bytes.data(), shard.bytes());
    }
  }
}

}  // namespace weft::library
