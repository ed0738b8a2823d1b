#include "weft/io/weights.hpp"

#include <fmt/format.h>

#include <map>
#include <set>

#include "weft/base/names.hpp"
#include "weft/comm/world.hpp"
#include "weft/io/file.hpp"
#include "weft/io/format.hpp"
#include "weft/io/safetensors.hpp"
#include "weft/io/shard_reader.hpp"
#include "weft/io/shared_file.hpp"

namespace weft::io {
namespace {

using Names = std::vector<std::string>;

constexpr std::size_t kListedNames = 20;

std::string listed(Names names) {
  if (names.size() > kListedNames) {
    const std::size_t more = names.size() - kListedNames;
    names.resize(kListedNames);
    names.push_back(fmt::format("and {} more", more));
  }
  return fmt::format("{}", fmt::join(names, ", "));
}

// Named tensors in either format.
class WeightFile {
 public:
  explicit WeightFile(const std::string& path) {
    const auto file = std::make_shared<InputFile>(path);
    if (!h5::has_signature(*file)) {
      safetensors_.emplace(file);
      for (const auto& [name, entry] : safetensors_->entries()) places_[name] = name;
      return;
    }
    hdf5_.emplace(file);
    checksummed_ = is_weft_file(*hdf5_);
    if (!hdf5_->has(group_of(Section::params))) throw InputError(path, "it has no group /params");
    for (const Section section : {Section::buffers, Section::params}) {
      for (const std::string& name : hdf5_->datasets(group_of(section))) {
        places_[name] = path_of(section, name);
      }
    }
  }

  Names names() const {
    Names all;
    all.reserve(places_.size());
    for (const auto& [name, place] : places_) all.push_back(name);
    return all;
  }
  bool has(const std::string& name) const { return places_.contains(name); }
  std::unique_ptr<Array> open(const std::string& name) const {
    return hdf5_ ? hdf5_->open(places_.at(name)) : safetensors_->open(name);
  }
  std::optional<std::uint64_t> checksum(const std::string& name) const {
    return checksummed_ ? stored_checksum(*hdf5_, places_.at(name)) : std::nullopt;
  }

 private:
  std::optional<h5::Reader> hdf5_;
  std::optional<SafetensorsReader> safetensors_;
  std::map<std::string, std::string> places_;
  bool checksummed_ = false;
};

struct Matching {
  struct Load {
    const TensorShard* shard;
    Names names;  // in the file; several for a tied weight
  };

  std::vector<Load> loads;
  Names skipped;
  Names missing;
  Names extra;
};

void check_patterns(const Names& patterns, const Names& names) {
  for (const std::string& pattern : patterns) {
    const auto hit = [&](const std::string& name) {
      return !enclosing_match(pattern, name).empty();
    };
    if (std::ranges::any_of(names, hit)) continue;
    throw InputError(fmt::format("the pattern '{}' of `skip` matches no weight{}", pattern,
                                 suggestion(pattern, names)));
  }
}

void check_names(const Matching& matching, const WeightOptions& options) {
  const bool differ = !matching.missing.empty() || !matching.extra.empty();
  if (!differ || (!options.strict && !matching.loads.empty())) return;
  std::string message = options.file + " does not fit the model";
  if (!matching.missing.empty())
    message += "\n  missing from the file: " + listed(matching.missing);
  if (!matching.extra.empty()) message += "\n  extra in the file: " + listed(matching.extra);
  if (!matching.loads.empty())
    message += "\n  to accept that, write init: {file: ..., strict: false}";
  throw InputError(message);
}

Matching match(const WeightFile& file, const WeightOptions& options,
               const std::vector<TensorShard>& tensors) {
  const auto skipped = [&](const std::string& name) {
    return std::ranges::any_of(options.skip, [&](const std::string& pattern) {
      return !enclosing_match(pattern, name).empty();
    });
  };
  Matching matching;
  Names known = file.names();
  std::set<std::string> claimed;
  for (const TensorShard& shard : tensors) {
    if (shard.section == Section::optimizer) continue;
    known.push_back(shard.name);
    Names names{shard.name};
    for (const Tie& tie : options.ties) {
      if (tie.owner == shard.name && !skipped(tie.alias)) names.push_back(tie.alias);
    }
    claimed.insert(names.begin(), names.end());
    std::erase_if(names, [&](const std::string& name) { return !file.has(name); });
    if (skipped(shard.name)) {
      matching.skipped.push_back(shard.name);
    } else if (!names.empty()) {
      matching.loads.push_back({&shard, names});
    } else if (shard.section == Section::params) {
      matching.missing.push_back(shard.name);
    }
  }
  for (const std::string& name : file.names()) {
    if (claimed.contains(name) || skipped(name) || name.ends_with("num_batches_tracked")) continue;
    matching.extra.push_back(name);
  }
  check_patterns(options.skip, known);
  check_names(matching, options);
  for (const auto& [shard, names] : matching.loads) {
    for (const std::string& name : names) {
      const Shape shape = file.open(name)->shape();
      if (shape == shard->global_shape) continue;
      throw InputError(
          fmt::format("'{}' has shape {} in {}, but {} in the model; to start it afresh, write "
                      "init: {{file: ..., skip: [{}]}}",
                      name, to_string(shape), options.file, to_string(shard->global_shape), name));
    }
  }
  return matching;
}

void at_position(const std::string& where, const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    throw InputError(where, error.what());
  }
}

// `sums` has a checksum for each name of each load, in order.
void verify(const WeightFile& file, const std::string& path, const Matching& matching,
            const std::vector<std::uint64_t>& sums) {
  auto sum = sums.begin();
  for (const auto& [shard, names] : matching.loads) {
    const std::uint64_t loaded = *sum;
    if (file.checksum(names[0]).value_or(loaded) != loaded) {
      throw DamagedFile(path, fmt::format("'{}' does not match its checksum; if you changed it on "
                                          "purpose, delete its attribute `checksum`",
                                          names[0]));
    }
    for (const std::string& name : names) {
      if (*sum++ == loaded) continue;
      throw InputError(fmt::format("'{}' and '{}' are one weight in the model, but differ in {}",
                                   names[0], name, path));
    }
  }
}

}  // namespace

void check_weights(const WeightOptions& options, const std::vector<TensorShard>& tensors) {
  at_position(options.where, [&] { match(WeightFile(options.file), options, tensors); });
}

Names load_weights(const comm::World& world, const WeightOptions& options,
                   const std::vector<TensorShard>& tensors, Copy to_device) {
  const auto together = [&](const std::function<void()>& work) {
    world.together([&] { at_position(options.where, work); });
  };
  std::optional<WeightFile> file;
  Matching matching;
  std::vector<std::uint64_t> sums;
  together([&] {
    file.emplace(options.file);
    matching = match(*file, options, tensors);
    ShardReader reader;
    for (const auto& [shard, names] : matching.loads) {
      sums.push_back(reader.fill(*file->open(names[0]), *shard, to_device));
      const Range part = even_part({0, volume(shard->global_shape)}, world.size(), world.rank());
      for (int i = 1; i < length(names); ++i)
        sums.push_back(reader.scan(*file->open(names[i]), part));
    }
  });
  sum_checksums(world, sums);
  together([&] { verify(*file, options.file, matching, sums); });

  Names lines{fmt::format("loaded {} tensors from {}", matching.loads.size(), options.file)};
  const auto note = [&](const char* what, const Names& names) {
    if (!names.empty()) lines.push_back(what + listed(names));
  };
  note("skipped, and so fresh: ", matching.skipped);
  note("missing from the file, and so fresh: ", matching.missing);
  note("extra in the file, and not used: ", matching.extra);
  return lines;
}

}  // namespace weft::io
