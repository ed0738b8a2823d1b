#include "weft/io/format.hpp"

#include <fmt/core.h>

#include <array>
#include <bit>
#include <tuple>

#include "weft/base/names.hpp"
#include "weft/io/file.hpp"

namespace weft::io {
namespace {

using h5::check;
using h5::Handle;
using Lines = std::vector<std::string>;

constexpr std::array kSections{Section::params, Section::buffers, Section::optimizer};
constexpr std::size_t kMaxTextBytes = std::size_t{64} << 20;

auto order_of(const StoredTensor& tensor) { return std::tie(tensor.section, tensor.name); }

std::string joined(const Lines& lines) {
  std::string text;
  for (const std::string& line : lines) text += line + "\n";
  return text;
}

Lines lines_of(const std::string& text) {
  Lines lines;
  for (std::size_t at = 0, end = 0; (end = text.find('\n', at)) != std::string::npos;
       at = end + 1) {
    lines.push_back(text.substr(at, end - at));
  }
  return lines;
}

const char* kind_name(Metadata::Kind kind) {
  return kind == Metadata::Kind::model ? "model" : "checkpoint";
}

// Covers the metadata, and which tensors there are. Their values have checksums of their own.
std::uint64_t contents_checksum(const Contents& contents) {
  const Metadata& m = contents.metadata;
  const BestMetric best = m.best.value_or(BestMetric{});
  std::string text;
  const auto add = [&](const auto&... fields) {
    ((text += fmt::format("{}", fields) + '\0'), ...);
  };
  add(kind_name(m.kind), m.step, m.position.epoch, m.position.sample, m.schedule_length, best.name,
      std::bit_cast<std::uint64_t>(best.value), best.step, m.deck, joined(m.identity),
      joined(m.inputs), joined(m.outputs));
  std::vector<StoredTensor> tensors = contents.tensors;
  std::ranges::sort(tensors, {}, order_of);
  for (const StoredTensor& tensor : tensors) {
    add(path_of(tensor.section, tensor.name), to_string(tensor.dtype), to_string(tensor.shape));
  }
  return stable_hash(text);
}

// Strings have a fixed length, because HDF5 keeps others in a heap that has no checksum.
Handle text_type(std::size_t size) {
  Handle type(H5Tcopy(H5T_C_S1));
  check(H5Tset_size(type, std::max<std::size_t>(size, 1)));
  check(H5Tset_strpad(type, H5T_STR_NULLPAD));
  check(H5Tset_cset(type, H5T_CSET_UTF8));
  return type;
}

template <class T>
hid_t number_type() {
  if constexpr (std::is_floating_point_v<T>) return H5T_NATIVE_DOUBLE;
  return std::is_signed_v<T> ? H5T_NATIVE_INT64 : H5T_NATIVE_UINT64;
}

bool has_attribute(hid_t object, const char* name) { return check(H5Aexists(object, name)) > 0; }

template <class T>
void store_number(hid_t object, const char* name, T value) {
  const Handle attribute(
      H5Acreate2(object, name, number_type<T>(), h5::space_of({}), H5P_DEFAULT, H5P_DEFAULT));
  check(H5Awrite(attribute, number_type<T>(), &value));
}

template <class T>
T load_number(hid_t object, const char* name) {
  const Handle attribute(H5Aopen(object, name, H5P_DEFAULT));
  if (H5Sget_simple_extent_npoints(Handle(H5Aget_space(attribute))) != 1) {
    throw h5::Failure(fmt::format("attribute '{}' is not one number", name));
  }
  T value{};
  check(H5Aread(attribute, number_type<T>(), &value));
  return value;
}

void store_text(hid_t file, const char* name, const std::string& text) {
  const Handle type = text_type(text.size());
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  check(H5Pset_obj_track_times(creation, false));
  const Handle dataset(
      H5Dcreate2(file, name, type, h5::space_of({}), H5P_DEFAULT, creation, H5P_DEFAULT));
  check(H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, text.c_str()));
}

std::string load_text(hid_t file, const char* name) {
  const Handle dataset(H5Dopen2(file, name, H5P_DEFAULT));
  const Handle type(H5Dget_type(dataset));
  if (H5Tget_size(type) > kMaxTextBytes)
    throw h5::Failure(fmt::format("/{} is longer than 64 MiB", name));
  if (H5Tget_class(type) != H5T_STRING || H5Tis_variable_str(type) != 0 ||
      H5Sget_simple_extent_npoints(Handle(H5Dget_space(dataset))) != 1) {
    throw h5::Failure(fmt::format("/{} is not a string of fixed length", name));
  }
  std::string text(H5Tget_size(type), '\0');
  check(H5Dread(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, text.data()));
  if (text.size() == 1 && text[0] == '\0') text.clear();
  return text;
}

Metadata load_metadata(const h5::Reader& reader) {
  const hid_t file = reader.id();
  Metadata m;
  m.step = load_number<Index>(file, "step");
  m.position = {load_number<Index>(file, "epoch"), load_number<Index>(file, "sample")};
  m.schedule_length = load_number<Index>(file, "schedule_length");
  if (std::min({m.step, m.position.epoch, m.position.sample, m.schedule_length}) < 0) {
    throw h5::Failure("its step or its place in the data is negative");
  }
  m.deck = load_text(file, "deck");
  m.identity = lines_of(load_text(file, "identity"));
  if (reader.has("/best_metric")) {
    m.best = {load_text(file, "best_metric"), load_number<double>(file, "best_value"),
              load_number<Index>(file, "best_step")};
  }
  if (reader.has("/outputs")) {
    m.kind = Metadata::Kind::model;
    m.inputs = lines_of(load_text(file, "inputs"));
    m.outputs = lines_of(load_text(file, "outputs"));
  }
  return m;
}

// Once a file is known to be there, any failure to read it is damage.
template <class Work>
auto as_damage(const std::string& path, const Work& work) {
  const auto guard = h5::lock();
  try {
    return work();
  } catch (const Error& error) {
    std::string cause = error.what();
    if (cause.starts_with(path + ":")) cause.erase(0, cause.find_first_not_of(": ", path.size()));
    throw DamagedFile(path, cause);
  }
}

h5::Reader open_reader(const std::string& path) {
  const auto file = std::make_shared<InputFile>(path);
  if (!h5::has_signature(*file)) {
    throw DamagedFile(path, "it is not an HDF5 file, as checkpoints and models are");
  }
  return as_damage(path, [&] { return h5::Reader(file); });
}

}  // namespace

std::string group_of(Section section) {
  if (section == Section::params) return "/params";
  return section == Section::buffers ? "/buffers" : "/optimizer";
}

std::string path_of(Section section, const std::string& name) {
  return group_of(section) + "/" + name;
}

Index text_bytes(const Metadata& m) {
  return std::ssize(m.deck + joined(m.identity) + joined(m.inputs) + joined(m.outputs));
}

void store_contents(hid_t file, const Contents& contents) {
  const Metadata& m = contents.metadata;
  for (const Section section : kSections) {
    const std::string group = group_of(section);
    if (check(H5Lexists(file, group.c_str(), H5P_DEFAULT)) > 0) continue;
    const Handle created(H5Gcreate2(file, group.c_str(), H5P_DEFAULT, H5P_DEFAULT, H5P_DEFAULT));
  }
  store_number<Index>(file, "format_version", kFormatVersion);
  store_number(file, "step", m.step);
  store_number(file, "epoch", m.position.epoch);
  store_number(file, "sample", m.position.sample);
  store_number(file, "schedule_length", m.schedule_length);
  store_number(file, "checksum", contents_checksum(contents));
  for (const StoredTensor& tensor : contents.tensors) {
    const Handle dataset(H5Dopen2(file, path_of(tensor.section, tensor.name).c_str(), H5P_DEFAULT));
    store_number(dataset, "checksum", tensor.checksum);
  }
  store_text(file, "deck", m.deck);
  store_text(file, "identity", joined(m.identity));
  if (m.best) {
    store_text(file, "best_metric", m.best->name);
    store_number(file, "best_value", m.best->value);
    store_number(file, "best_step", m.best->step);
  }
  if (m.kind == Metadata::Kind::model) {
    store_text(file, "inputs", joined(m.inputs));
    store_text(file, "outputs", joined(m.outputs));
  }
}

bool is_weft_file(const h5::Reader& reader) {
  const bool versioned =
      as_damage(reader.path(), [&] { return has_attribute(reader.id(), "format_version"); });
  if (!versioned) return false;
  const Index version =
      as_damage(reader.path(), [&] { return load_number<Index>(reader.id(), "format_version"); });
  if (version > kFormatVersion) {
    throw InputError(fmt::format(
        "{} has format version {}, and this Weft reads up to version {}: use a newer Weft",
        reader.path(), version, kFormatVersion));
  }
  return true;
}

std::optional<std::uint64_t> stored_checksum(const h5::Reader& reader, const std::string& dataset) {
  return as_damage(reader.path(), [&]() -> std::optional<std::uint64_t> {
    const Handle object(H5Dopen2(reader.id(), dataset.c_str(), H5P_DEFAULT));
    if (!has_attribute(object, "checksum")) return std::nullopt;
    return load_number<std::uint64_t>(object, "checksum");
  });
}

StoredFile::StoredFile(const std::string& path) : reader_(open_reader(path)) {
  if (!is_weft_file(reader_)) {
    throw InputError(path + " is not a Weft checkpoint or model: it has no format version");
  }
  as_damage(path, [&] {
    contents_.metadata = load_metadata(reader_);
    for (const Section section : kSections) {
      for (const std::string& name : reader_.datasets(group_of(section))) {
        const std::string dataset = path_of(section, name);
        const auto array = reader_.open(dataset);
        const std::optional<DType> dtype = dtype_of(array->element());
        if (!dtype) throw Error(dataset + " has a type that Weft does not write");
        const Handle object(H5Dopen2(reader_.id(), dataset.c_str(), H5P_DEFAULT));
        contents_.tensors.push_back({name, section, *dtype, array->shape(),
                                     load_number<std::uint64_t>(object, "checksum")});
      }
    }
    if (load_number<std::uint64_t>(reader_.id(), "checksum") != contents_checksum(contents_)) {
      throw Error("the metadata does not match its checksum");
    }
  });
}

const StoredTensor& StoredFile::find(Section section, const std::string& name) const {
  const auto& tensors = contents_.tensors;
  const StoredTensor wanted{name, section};
  const auto found = std::ranges::lower_bound(tensors, order_of(wanted), {}, order_of);
  if (found == tensors.end() || order_of(*found) != order_of(wanted)) {
    throw InputError(reader_.path() + " has no " + path_of(section, name));
  }
  return *found;
}

std::unique_ptr<Array> StoredFile::open(const StoredTensor& tensor) const {
  return reader_.open(path_of(tensor.section, tensor.name));
}

void StoredFile::verify(const StoredTensor& tensor, std::uint64_t sum) const {
  if (sum == find(tensor.section, tensor.name).checksum) return;
  throw DamagedFile(reader_.path(),
                    path_of(tensor.section, tensor.name) + " does not match its checksum");
}

}  // namespace weft::io
