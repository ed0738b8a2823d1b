#include "weft/io/data_file.hpp"

#include <fmt/format.h>

#include <sstream>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/io/concatenation.hpp"
#include "weft/io/csv/table.hpp"
#include "weft/io/file.hpp"
#include "weft/io/flat_formats.hpp"
#include "weft/io/hdf5.hpp"

namespace weft::io {
namespace {

using File = std::shared_ptr<const InputFile>;

std::unique_ptr<Array> open_hdf5(const File& file, const SourceSpec& source) {
  const h5::Reader reader(file);
  std::string wanted = source.dataset.empty() ? source.input : source.dataset;
  if (!wanted.starts_with('/')) wanted.insert(0, "/");
  if (reader.has(wanted)) return reader.open(wanted);

  std::vector<std::string> names = reader.datasets("/");
  for (std::string& name : names) name.insert(0, "/");
  if (source.dataset.empty() && names.size() == 1) return reader.open(names[0]);
  const std::string hint = suggestion(wanted, names);
  if (names.size() > 10) {
    names.resize(10);
    names.emplace_back("...");
  }
  throw InputError(file->path(),
                   fmt::format("{}; it has [{}]{}",
                               source.dataset.empty() ? "name one of its datasets"
                                                      : "there is no dataset '" + wanted + "'",
                               fmt::join(names, ", "), hint));
}

// Null for a table.
std::unique_ptr<Array> open_binary(const std::shared_ptr<InputFile>& file,
                                   const SourceSpec& source) {
  const std::string& path = file->path();
  if (h5::has_signature(*file)) return open_hdf5(file, source);
  if (!source.dataset.empty()) {
    throw InputError(path, "not an HDF5 file, so it has no dataset " + source.dataset);
  }
  // Wide tokens can begin with any bytes.
  const bool may_be_gzip = source.element_bytes == 1 || path.ends_with(".gz");
  if (may_be_gzip && file->text(0, 2) == "\x1f\x8b") file->inflate();
  if (auto array = try_npy(file)) return array;
  if (source.window > 0) return open_tokens(file, source.element_bytes);
  if (auto array = try_idx(file)) return array;
  if (file->text(0, 4) == "PK\3\4") {
    throw InputError(
        path, "is a zip archive; unpack the .npy files of an .npz, or save a spreadsheet as CSV");
  }
  if (file->text(0, 4) == "\x89HDF") throw InputError(path, "is HDF5 within gzip; unpack it");
  if (csv::is_text(*file)) return nullptr;
  throw InputError(path, "not an HDF5, .npy, IDX or CSV file; tokens need a `window`");
}

std::unique_ptr<Array> open_array(SourceSpec source, const std::string& path,
                                  std::vector<std::string>& columns) {
  source.file = path;
  const auto file = std::make_shared<InputFile>(path);
  std::unique_ptr<Array> array = open_binary(file, source);
  if (!array) return csv::read_table(*file, source, columns);
  if (source.table != TableSpec{}) {
    throw InputError(path, "not a CSV or TSV file, so `columns` and the like do not apply to it");
  }
  if (array->shape().empty()) throw InputError(path, "holds a single number, not samples");
  return array;
}

// The values of one file. Its offsets extend `ends`.
std::unique_ptr<Array> open_sequences(const SourceSpec& source, const File& file, Shape& ends) {
  if (!h5::has_signature(*file))
    throw InputError(file->path(), "a ragged input needs an HDF5 file");
  SourceSpec values = source;
  SourceSpec offsets = source;
  offsets.dataset = source.offsets;
  if (source.offsets.empty()) {
    std::string group = source.dataset.empty() ? source.input : source.dataset;
    const std::vector<std::string> all = h5::Reader(file).datasets("/");
    if (group.starts_with('/')) group.erase(0, 1);
    if (!group.empty() && !group.ends_with('/')) group += '/';
    if (contains(all, group.substr(0, group.size() - 1))) {
      throw InputError(
          file->path(),
          fmt::format("'{}' is one dataset, but a ragged input needs a group with 'values' "
                      "and 'offsets', or a source with `offsets`",
                      group.substr(0, group.size() - 1)));
    }
    // As for a dense array, the only one in the file needs no name.
    if (source.dataset.empty() && all.size() == 2 && all[1].ends_with("values"))
      group = all[1].substr(0, all[1].rfind("values"));
    values.dataset = group + "values";
    offsets.dataset = group + "offsets";
  }
  std::unique_ptr<Array> entries = open_hdf5(file, values);
  append_offsets(*open_hdf5(file, offsets), *entries, file->path(), ends);
  return entries;
}

}  // namespace

std::unique_ptr<Array> open_data_files(const SourceSpec& source, std::vector<MatchedFile>& files,
                                       std::vector<std::string>& columns) {
  std::unique_ptr<Array> array = concatenate(files, [&](MatchedFile& file) {
    std::unique_ptr<Array> part = open_array(source, file.path, columns);
    file.samples = part->shape()[0];
    return part;
  });
  if (source.window == 0) return array;
  if (array->shape().size() != 1) {
    throw InputError(source.file, "`window` needs a flat sequence, but the array has shape " +
                                      to_string(array->shape()));
  }
  return windows(std::move(array), source.window, source.stride > 0 ? source.stride : source.window,
                 source.offset);
}

std::unique_ptr<RaggedArray> open_ragged_files(const SourceSpec& source,
                                               std::vector<MatchedFile>& files, Index longest) {
  Shape offsets{0};
  std::unique_ptr<Array> values = concatenate(files, [&](MatchedFile& file) {
    const Index before = std::ssize(offsets);
    std::unique_ptr<Array> part =
        open_sequences(source, std::make_shared<InputFile>(file.path), offsets);
    file.samples = std::ssize(offsets) - before;
    return part;
  });
  return std::make_unique<RaggedArray>(std::move(values), std::move(offsets), longest);
}

SourceSpec for_another_file(SourceSpec source, const std::string& file, const std::string& part) {
  const auto first = std::make_shared<InputFile>(expand_pattern(file).front().path);
  const auto has = [&](const std::string& dataset) {
    return !dataset.empty() && h5::has_signature(*first) && h5::Reader(first).has(dataset);
  };
  source.file = file;
  if (!has(source.dataset)) source.dataset.clear();
  if (!has(source.offsets)) source.offsets.clear();
  if (h5::has_signature(*first)) {
    if (!part.empty()) source.dataset = part;
    source.table = {};
    if (source.window > 0 && open_hdf5(first, source)->shape().size() != 1) source.window = 0;
  } else if (const std::unique_ptr<Array> array = open_binary(first, source)) {
    source.dataset = part;
    source.table = {};
    if (array->shape().size() != 1) source.window = 0;
  } else if (!part.empty()) {
    source.table.columns.clear();
    source.table.except.clear();
    std::istringstream names(part);
    for (std::string name; std::getline(names, name, ',');) source.table.columns.push_back(name);
  }
  return source;
}

}  // namespace weft::io
