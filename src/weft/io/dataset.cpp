#include "weft/io/dataset.hpp"

#include <fmt/core.h>

#include <limits>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/io/permutation.hpp"
#include "weft/io/source.hpp"

namespace weft::io {
namespace {

// Random sources are endless, so a check looks at this many elements.
constexpr Index kRandomCheckElements = Index{1} << 16;

// Rounds down, except where the product falls short only because the fraction is binary.
Index fraction_of(Index count, double fraction) {
  constexpr double kNudge = 1 + 2 * std::numeric_limits<double>::epsilon();
  return std::min(count, static_cast<Index>(static_cast<double>(count) * fraction * kNudge));
}

// The samples of a file that its `range` selects. Streams with the same range count only the
// windows that all of them have, so that tokens and their targets start at the same window.
Range selected_samples(const Source& source, const std::vector<Source>& all) {
  const SourceSpec& spec = source.spec();
  Index count = source.samples();
  for (const Source& other : all) {
    if (spec.window > 0 && other.spec().window > 0 &&
        other.spec().range_begin == spec.range_begin && other.spec().range_end == spec.range_end) {
      count = std::min(count, other.samples());
    }
  }
  return {fraction_of(count, spec.range_begin), fraction_of(count, spec.range_end)};
}

std::string why_empty(const Source& source) {
  const SourceSpec& spec = source.spec();
  if (source.samples() > 0) {
    return fmt::format("the range [{}, {}] selects none of the {} samples of {}", spec.range_begin,
                       spec.range_end, source.samples(), spec.file);
  }
  if (spec.window == 0) return spec.file + " has no samples";
  return fmt::format("{} is too short for a window of {} at offset {}", spec.file, spec.window,
                     spec.offset);
}

}  // namespace

struct Dataset::Parts {
  std::string split;
  bool shuffle = false;
  std::uint64_t key = 0;
  std::vector<Source> sources;
  std::vector<Range> selected;  // for each source
  std::optional<Index> samples;

  void count_samples();

  int find(const std::string& input) const {
    for (int i = 0; i < length(sources); ++i) {
      if (sources[i].input().name == input) return i;
    }
    throw InputError(fmt::format("input '{}' has no source in the {} data", input, split));
  }
};

void Dataset::Parts::count_samples() {
  const auto refuse_empty = [&](const Source& source) {
    throw InputError(source.spec().where,
                     fmt::format("the {} set is empty: for input '{}', {}", split,
                                 source.input().name, why_empty(source)));
  };
  for (const Source& source : sources) {
    if (!source.is_random() && source.samples() == 0) refuse_empty(source);
  }
  selected.resize(sources.size());
  int fewest = -1;
  for (int i = 0; i < length(sources); ++i) {
    if (sources[i].is_random()) continue;
    selected[i] = selected_samples(sources[i], sources);
    if (selected[i].size() <= 0) refuse_empty(sources[i]);
    if (fewest < 0 || selected[i].size() < selected[fewest].size()) fewest = i;
  }
  if (fewest < 0) return;
  samples = selected[fewest].size();
  const SourceSpec& shortest = sources[fewest].spec();
  for (int i = 0; i < length(sources); ++i) {
    const SourceSpec& spec = sources[i].spec();
    if (sources[i].is_random() || selected[i].size() == *samples) continue;
    if (spec.window > 0 && shortest.window > 0) continue;
    throw InputError(spec.where,
                     fmt::format("the inputs of the {} set differ in length: '{}' has {} samples "
                                 "({}), but '{}' has {} ({})",
                                 split, spec.input, selected[i].size(), spec.file, shortest.input,
                                 *samples, shortest.file));
  }
}

Dataset::Dataset(const std::vector<InputSpec>& inputs, const std::vector<SourceSpec>& sources,
                 const std::string& split, Order order)
    : parts_(std::make_unique<Parts>()) {
  parts_->split = split;
  parts_->shuffle = order.shuffle;
  parts_->key = random_key(order.seed, stable_hash(":shuffle"));
  for (const SourceSpec& spec : sources) {
    const auto input = std::ranges::find(inputs, spec.input, &InputSpec::name);
    if (input == inputs.end()) {
      throw InputError(spec.where, fmt::format("the model has no input '{}'", spec.input));
    }
    parts_->sources.emplace_back(*input, spec, order.seed);
  }
  parts_->count_samples();
}

Dataset::~Dataset() = default;

std::optional<Index> Dataset::samples() const { return parts_->samples; }

Batch Dataset::batch_at(Position start, Index rows, Index step) const {
  if (!parts_->samples) return {start, rows, step};
  if (start.sample >= *parts_->samples) start = {start.epoch + 1, 0};
  return {start, std::min(rows, *parts_->samples - start.sample), step};
}

Position Dataset::after(const Batch& batch) const {
  return batch_at({batch.start.epoch, batch.start.sample + batch.rows}, 0, 0).start;
}

std::size_t Dataset::bytes(const InputBox& part) const {
  return part.box.volume() * size_of(parts_->sources[parts_->find(part.input)].input().dtype);
}

void Dataset::read(const Batch& batch, const InputBox& part, void* out) const {
  const int which = parts_->find(part.input);
  const Source& source = parts_->sources[which];
  if (part.box.empty()) return;
  Shape shape = source.input().sample_shape;
  shape.insert(shape.begin(), batch.rows);
  require(part.box.ranges.size() == shape.size() && Box::whole(shape).covers(part.box),
          "a box to read lies within its batch");
  if (source.is_random()) {
    source.read(part.box, batch.step, out);
    return;
  }
  require(batch.start.sample + batch.rows <= *parts_->samples, "a batch lies within its epoch");

  const Range rows = part.box.ranges[0];
  const std::size_t row_bytes = bytes(part) / rows.size();
  const Index together = parts_->shuffle ? 1 : rows.size();
  Box box = part.box;
  for (Index row = 0; row < rows.size(); row += together) {
    Index sample = batch.start.sample + rows.lo + row;
    if (parts_->shuffle) sample = permute(sample, *parts_->samples, parts_->key, batch.start.epoch);
    sample += parts_->selected[which].lo;
    box.ranges[0] = {sample, sample + together};
    source.read(box, batch.step, static_cast<std::byte*>(out) + row * row_bytes);
  }
}

void Dataset::check_values() const {
  for (int i = 0; i < length(parts_->sources); ++i) {
    const Source& source = parts_->sources[i];
    const Index first = parts_->selected[i].lo;
    const Index count = source.is_random()
                            ? ceil_div(kRandomCheckElements, volume(source.input().sample_shape))
                            : *parts_->samples;
    source.check({first, first + count});
  }
}

}  // namespace weft::io
