#include "weft/io/source.hpp"

#include <fmt/core.h>

#include <array>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/base/philox.hpp"
#include "weft/io/data_file.hpp"
#include "weft/io/normals.hpp"
#include "weft/io/pieces.hpp"

namespace weft::io {
namespace {

constexpr Index kCheckElements = Index{1} << 18;

Shape squeezed(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

Shape with_rows(Index rows, Shape sample_shape) {
  sample_shape.insert(sample_shape.begin(), rows);
  return sample_shape;
}

Box with_rows(Range rows, Box part) {
  part.ranges.insert(part.ranges.begin(), rows);
  return part;
}

std::array<Index, 2> integers(PhiloxBlock block, Index limit) {
  const auto below = [&](std::uint64_t high, std::uint64_t low) {
    return static_cast<Index>(((high << 32U) | low) % static_cast<std::uint64_t>(limit));
  };
  return {below(block.a, block.b), below(block.c, block.d)};
}

// Elements first, ..., first + count - 1 of an endless sequence of numbers in [0, 1).
void draw_uniform(std::uint64_t key, Index step, Index first, Index count, float* out) {
  for (Index i = first; i < first + count;) {
    const PhiloxBlock block = philox(key, i / 4, step);
    const std::array words{block.a, block.b, block.c, block.d};
    const Index end = std::min(first + count, (i / 4 + 1) * 4);
    for (; i < end; ++i) *out++ = static_cast<float>(words[i % 4] >> 8U) * 0x1p-24F;
  }
}

// The same of integers below `limit`.
void draw_integers(std::uint64_t key, Index step, Index limit, Index first, Index count,
                   Index* out) {
  for (Index i = first; i < first + count;) {
    const auto values = integers(philox(key, i / 2, step), limit);
    const Index end = std::min(first + count, (i / 2 + 1) * 2);
    for (; i < end; ++i) *out++ = values[i % 2];
  }
}

}  // namespace

Source::Source(InputSpec input, SourceSpec spec, std::uint64_t seed)
    : input_(std::move(input)),
      spec_(std::move(spec)),
      key_(random_key(seed, stable_hash(input_.name + ":data"))),
      stored_(
          element_of(spec_.kind == SourceSpec::Kind::random_integer ? DType::i64 : DType::f32)) {
  if (spec_.kind != SourceSpec::Kind::file) return;
  try {
    files_ = expand_pattern(spec_.file);
    if (input_.ragged.empty()) {
      array_ = open_data_files(spec_, files_, columns_);
    } else {
      std::unique_ptr<RaggedArray> sequences =
          open_ragged_files(spec_, files_, input_.sample_shape[0]);
      sequences_ = sequences.get();
      array_ = std::move(sequences);
    }
  } catch (const InputError& error) {
    throw InputError(spec_.where, fmt::format("input '{}': {}", input_.name, error.what()));
  }
  stored_ = array_->element();
  const Shape given(array_->shape().begin() + 1, array_->shape().end());
  if (squeezed(given) != squeezed(input_.sample_shape)) {
    throw InputError(
        spec_.where,
        fmt::format("input '{}' expects samples of shape {}, but {} has {} samples of shape {}",
                    input_.name, to_string(input_.sample_shape), spec_.file, samples(),
                    to_string(given)));
  }
}

void Source::read_stored(const Box& box, Index step, void* out) const {
  if (array_) {
    // The dims that are not of size 1 correspond in order.
    Box stored = Box::whole(array_->shape());
    stored.ranges[0] = box.ranges[0];
    int dim = 0;
    for (int d = 1; d < length(stored.ranges); ++d) {
      if (stored.ranges[d].size() == 1) continue;
      while (input_.sample_shape[dim] == 1) ++dim;
      stored.ranges[d] = box.ranges[++dim];
    }
    array_->read(stored, out);
    return;
  }
  const Shape shape = with_rows(box.ranges[0].hi, input_.sample_shape);
  for_each_run(box, shape, [&](Index global, Index local, Index count) {
    if (spec_.kind == SourceSpec::Kind::random_normal) {
      draw_normals(key_, step, global, count, static_cast<float*>(out) + local);
    } else if (spec_.kind == SourceSpec::Kind::random_uniform) {
      draw_uniform(key_, step, global, count, static_cast<float*>(out) + local);
    } else {
      draw_integers(key_, step, spec_.random_limit, global, count,
                    static_cast<Index*>(out) + local);
    }
  });
}

void Source::read(const Box& box, Index step, void* out) const {
  const Affine affine{spec_.scale, spec_.shift};
  if (stored_ == element_of(input_.dtype) && affine.identity()) {
    read_stored(box, step, out);
  } else {
    std::vector<std::byte> raw;
    for (const Piece& piece : cut_into_pieces(box, kPieceBytes / stored_.bytes)) {
      const Index count = piece.box.volume();
      raw.resize(count * stored_.bytes);
      read_stored(piece.box, step, raw.data());
      void* values = static_cast<std::byte*>(out) + piece.first * size_of(input_.dtype);
      if (const auto bad = convert(stored_, raw.data(), count, affine, input_.dtype, values)) {
        refuse(piece.box, bad->index, bad->value,
               fmt::format("which {} cannot hold", to_string(input_.dtype)));
      }
    }
  }
  if (!is_float(input_.dtype)) return check_limits(box, out);
  if (array_ && stored_.is_float()) check_finite(box, out);
}

void Source::check_finite(const Box& box, const void* values) const {
  if (const std::optional<Index> bad = first_not_finite(input_.dtype, values, box.volume())) {
    refuse(box, *bad, fmt::format("{}", load_element(input_.dtype, values, *bad)),
           "which is not finite");
  }
}

void Source::check_limits(const Box& box, const void* values) const {
  for (const IndexLimit& limit : input_.limits) {
    const Box part = relative_to(intersect(box, with_rows(box.ranges[0], limit.part)), box);
    for_each_run(part, box.shape(), [&](Index first, Index, Index count) {
      for (Index i = first; i < first + count; ++i) {
        const Index value = input_.dtype == DType::i32 ? static_cast<const std::int32_t*>(values)[i]
                                                       : static_cast<const Index*>(values)[i];
        if (value == limit.reserved)
          refuse(box, i, std::to_string(value),
                 fmt::format("which is the blank of layer '{}'", limit.layer));
        if ((value >= 0 && value < limit.limit) || value == limit.ignored) continue;
        refuse(
            box, i, std::to_string(value),
            fmt::format("outside the range 0 to {} of layer '{}'", limit.limit - 1, limit.layer));
      }
    });
  }
}

void Source::check_lengths(Range samples) const {
  for (Index sample = samples.lo; !spec_.truncate && sample < samples.hi; ++sample) {
    if (sequences_->length(sample) == length_of(sample)) continue;
    throw InputError(
        spec_.where,
        fmt::format("input '{}': sample {} of {} has length {}, but the input's shape allows {}; "
                    "raise that, or cut the sample with 'truncate: true'",
                    input_.name, sample, spec_.file, sequences_->length(sample),
                    length_of(sample)));
  }
}

void Source::check(Range samples) const {
  std::vector<std::byte> values(kCheckElements * size_of(input_.dtype));
  const Index rows =
      sequences_ != nullptr ? 1 : std::max<Index>(1, kCheckElements / volume(input_.sample_shape));
  Box sample = Box::whole(input_.sample_shape);
  for (Index first = samples.lo; first < samples.hi; first += rows) {
    if (sequences_ != nullptr) sample.ranges[0].hi = length_of(first);
    if (sample.empty()) continue;
    const Box box = with_rows({first, std::min(first + rows, samples.hi)}, sample);
    for (const Piece& piece : cut_into_pieces(box, kCheckElements)) {
      read(piece.box, 1, values.data());
    }
  }
}

void Source::refuse(const Box& box, Index element, const std::string& value,
                    const std::string& reason) const {
  const Shape index = cut_into_pieces(box, {element, element + 1}, 1)[0].box.offset();
  const Shape within(index.begin() + 1, index.end());
  throw InputError(
      spec_.where,
      fmt::format("input '{}': {} has the value {}{}, {}", input_.name,
                  is_random()
                      ? fmt::format("sample {} of a random batch", index[0])
                      : array_->locate(index[0], files_.size() == 1 ? files_[0].path : spec_.file),
                  value, within.empty() ? "" : " at " + to_string(within), reason));
}

}  // namespace weft::io
