#include "weft/io/dataset.hpp"

#include <fmt/core.h>

#include <limits>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/base/text.hpp"
#include "weft/io/csv/columns.hpp"
#include "weft/io/file_pattern.hpp"
#include "weft/io/grouping.hpp"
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

  std::vector<RaggedDim> ragged;
  std::vector<int>
      measured_by;  // for each ragged dim, the source of its lengths; -1 if none is a file
  std::optional<Grouping> grouping;

  void count_samples();
  void compare_files() const;
  void compare_lengths();

  // Counted from the start of `range`; for endless data, the row.
  Index sample_at(const Batch& batch, Index row) const {
    if (!samples) return row;
    const Index position = batch.start.sample + row;
    if (grouping) return grouping->sample_at(position, batch.start.epoch);
    return shuffle ? permute(position, *samples, key, batch.start.epoch) : position;
  }

  Index file_length(int dim, Index sample) const {
    return sources[measured_by[dim]].length_of(selected[measured_by[dim]].lo + sample);
  }

  // Random sources alone have lengths from 1 to the longest.
  Index length_at(int dim, const Batch& batch, Index row) const {
    if (measured_by[dim] >= 0) return file_length(dim, sample_at(batch, row));
    const std::uint64_t drawn = philox(key ^ stable_hash(ragged[dim].input()), row, batch.step).a;
    return 1 + static_cast<Index>(drawn % static_cast<std::uint64_t>(ragged[dim].buckets.back()));
  }

  Index bucket_of(int dim, Index length) const {
    return std::ranges::lower_bound(ragged[dim].buckets, length) - ragged[dim].buckets.begin();
  }

  int find_dim(const std::string& name) const {
    const auto found = std::ranges::find(ragged, name, &RaggedDim::name);
    require(found != ragged.end(), "a data set knows the ragged dims of its inputs");
    return static_cast<int>(found - ragged.begin());
  }

  // The ragged dim whose lengths an input of a program holds, or -1.
  int lengths_in(const std::string& input) const {
    const auto found = std::ranges::find(ragged, input, &RaggedDim::input);
    return found == ragged.end() ? -1 : static_cast<int>(found - ragged.begin());
  }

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

void Dataset::Parts::compare_files() const {
  // Brackets pick files on purpose, as the targets t[1-9].npy of t[0-8].npy do.
  const auto takes_all = [](const Source& source) {
    return source.spec().window == 0 && source.spec().file.find('[') == std::string::npos;
  };
  for (const Source& source : sources) {
    for (const Source& other : sources) {
      if (&other == &source || !takes_all(source) || !takes_all(other)) continue;
      const std::string cause = why_unpaired(source.files(), other.files());
      if (cause.empty()) continue;
      throw InputError(source.spec().where,
                       fmt::format("the files of inputs '{}' and '{}' do not pair up: {}",
                                   source.input().name, other.input().name, cause));
    }
  }
}

void Dataset::Parts::compare_lengths() {
  measured_by.assign(ragged.size(), -1);
  for (int i = 0; i < length(sources); ++i) {
    const Source& source = sources[i];
    if (source.is_random() || source.input().ragged.empty()) continue;
    source.check_lengths(selected[i]);
    const int dim = find_dim(source.input().ragged);
    if (measured_by[dim] < 0) measured_by[dim] = i;
    for (Index sample = 0; sample < selected[i].size(); ++sample) {
      const Index own = source.length_of(selected[i].lo + sample);
      if (own == file_length(dim, sample)) continue;
      throw InputError(
          source.spec().where,
          fmt::format(
              "inputs '{}' and '{}' are both ragged in '{}', but in sample {} their lengths are {} "
              "and {}; give lengths of its own a name, as in 'ragged: labels'",
              sources[measured_by[dim]].input().name, source.input().name, ragged[dim].name,
              selected[i].lo + sample, file_length(dim, sample), own));
    }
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
  parts_->compare_files();
  parts_->ragged = std::move(order.ragged);
  parts_->compare_lengths();
  const Parts& parts = *parts_;
  const auto has_buckets = [](const RaggedDim& dim) { return dim.buckets.size() > 1; };
  if (!parts.shuffle || !parts.samples || std::ranges::none_of(parts.ragged, has_buckets)) return;
  parts_->grouping.emplace(*parts.samples, order.batch, parts.key, [&parts](Index sample) {
    Shape buckets;
    for (int dim = 0; dim < length(parts.ragged); ++dim) {
      if (parts.measured_by[dim] >= 0)
        buckets.push_back(parts.bucket_of(dim, parts.file_length(dim, sample)));
    }
    return buckets;
  });
}

Dataset::~Dataset() = default;

std::optional<Index> Dataset::samples() const { return parts_->samples; }

std::string Dataset::summary() const {
  std::string text =
      fmt::format("{} samples in the {} set\n", parts_->samples.value_or(0), parts_->split);
  for (const RaggedDim& dim : parts_->ragged) text += "buckets " + to_string(dim.buckets) + "\n";
  for (const Source& source : parts_->sources) {
    const SourceSpec& spec = source.spec();
    const auto words = [](const auto& list) { return join(list, std::identity{}); };
    text += fmt::format(
        "input '{}': {} samples in {} files, range [{}, {}], scale {}, shift {}, offset {}, "
        "columns [{}], classes [{}]\n",
        spec.input, source.is_random() ? 0 : source.samples(), source.files().size(),
        spec.range_begin, spec.range_end, spec.scale, spec.shift, spec.offset,
        words(spec.table.columns), words(spec.table.classes));
  }
  return text;
}

void Dataset::compare_columns(const Dataset& other) const {
  for (const Source& source : parts_->sources) {
    const SourceSpec& spec = source.spec();
    for (const Source& twin : other.parts_->sources) {
      if (twin.spec().input != spec.input) continue;
      const int at =
          csv::stray_column(spec.table, source.columns(), twin.spec().table, twin.columns());
      if (at < 0) continue;
      throw InputError(
          spec.where,
          fmt::format("input '{}' gets the column {} from {}, where the {} set has {}; list each "
                      "split's names in `columns`, in the input's order",
                      spec.input, excerpt(source.columns()[at]), spec.file, other.parts_->split,
                      excerpt(twin.columns()[at])));
    }
  }
}

Batch Dataset::batch_at(Position start, Index rows, Index step) const {
  const Parts& parts = *parts_;
  if (parts.samples) {
    if (start.sample >= *parts.samples) start = {start.epoch + 1, 0};
    rows = std::min(rows, *parts.samples - start.sample);
  }
  Batch batch{start, rows, step};
  bool shortened = false;
  for (int dim = 0; dim < length(parts.ragged); ++dim) {
    const Shape& buckets = parts.ragged[dim].buckets;
    Index longest = 0;
    for (Index row = 0; buckets.size() > 1 && row < rows; ++row)
      longest = std::max(longest, parts.length_at(dim, batch, row));
    batch.padded.push_back(buckets[parts.bucket_of(dim, longest)]);
    shortened = shortened || batch.padded.back() < buckets.back();
  }
  if (!shortened) batch.padded.clear();
  return batch;
}

Position Dataset::after(const Batch& batch) const {
  return batch_at({batch.start.epoch, batch.start.sample + batch.rows}, 0, 0).start;
}

std::size_t Dataset::bytes(const InputBox& part) const {
  if (parts_->lengths_in(part.input) >= 0) return part.box.volume() * sizeof(std::int32_t);
  return part.box.volume() * size_of(parts_->sources[parts_->find(part.input)].input().dtype);
}

void Dataset::read(const Batch& batch, const InputBox& part, void* out) const {
  const Range rows = part.box.ranges.at(0);
  if (const int dim = parts_->lengths_in(part.input); dim >= 0) {
    for (Index row = 0; row < rows.size(); ++row)
      static_cast<std::int32_t*>(out)[row] =
          static_cast<std::int32_t>(parts_->length_at(dim, batch, rows.lo + row));
    return;
  }
  const int which = parts_->find(part.input);
  const Source& source = parts_->sources[which];
  if (part.box.empty()) return;
  Shape shape = source.input().sample_shape;
  shape.insert(shape.begin(), batch.rows);
  require(part.box.ranges.size() == shape.size() && Box::whole(shape).covers(part.box),
          "a box to read lies within its batch");
  require(!parts_->samples || batch.start.sample + batch.rows <= *parts_->samples,
          "a batch lies within its epoch");

  const bool ragged = !source.input().ragged.empty();
  if (ragged) std::memset(out, 0, bytes(part));
  const std::size_t row_bytes = bytes(part) / rows.size();
  const Index together = ragged || (parts_->shuffle && !source.is_random()) ? 1 : rows.size();
  Box box = part.box;
  for (Index row = rows.lo; row < rows.hi; row += together) {
    const Index sample =
        source.is_random() ? row : parts_->selected[which].lo + parts_->sample_at(batch, row);
    box.ranges[0] = {sample, sample + together};
    if (ragged) {
      const Index end = parts_->length_at(parts_->find_dim(source.input().ragged), batch, row);
      box.ranges[1].hi = std::min(part.box.ranges[1].hi, end);
      if (box.ranges[1].size() <= 0) continue;
    }
    source.read(box, batch.step, static_cast<std::byte*>(out) + (row - rows.lo) * row_bytes);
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
