#include "weft/io/data_file.hpp"

#include <fmt/format.h>

#include <charconv>
#include <string_view>

#include "weft/base/error.hpp"
#include "weft/base/names.hpp"
#include "weft/io/file.hpp"
#include "weft/io/hdf5.hpp"

namespace weft::io {
namespace {

using Kind = Element::Kind;
using File = std::shared_ptr<const InputFile>;

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr Index kMaxNpyHeader = Index{1} << 20;

std::string header_bytes(const InputFile& file, Index offset, Index count) {
  std::string bytes(count, '\0');
  file.read(offset, count, bytes.data());
  return bytes;
}

Index unsigned_at(const InputFile& file, Index offset, int bytes, bool big_endian) {
  Index value = 0;
  convert({Kind::unsigned_integer, bytes, big_endian}, header_bytes(file, offset, bytes).data(), 1,
          {}, DType::i64, &value);
  return value;
}

// Surplus bytes mean that the header is wrong, or that several arrays were saved in a row.
std::unique_ptr<Array> array_to_the_end(const File& file, Index offset, const Shape& shape,
                                        Element element, bool column_major) {
  auto array = dense_array(file, offset, shape, element, column_major);
  const Index surplus = file->size() - offset - volume(shape) * element.bytes;
  if (surplus > 0) {
    throw InputError(file->path(), fmt::format("{} bytes follow its array of shape {}", surplus,
                                               to_string(shape)));
  }
  return array;
}

// The header of a .npy file is a Python dictionary; this is the text from a key's value on.
std::string_view npy_value(std::string_view header, std::string_view key) {
  const std::size_t at = header.find(fmt::format("'{}':", key));
  return at == std::string_view::npos ? "" : header.substr(at + key.size() + 3);
}

std::optional<Element> npy_element(std::string_view type) {
  if (type.size() != 3 || !contains(std::string_view("<>|="), type[0]) ||
      !contains(std::string_view("1248"), type[2])) {
    return std::nullopt;
  }
  const int bytes = type[2] - '0';
  const bool big_endian = type[0] == '>';
  if (type[1] == 'i') return Element{Kind::signed_integer, bytes, big_endian};
  if (type[1] == 'u' || type[1] == 'b') return Element{Kind::unsigned_integer, bytes, big_endian};
  if (type[1] == 'f' && bytes > 1) return Element{Kind::ieee_float, bytes, big_endian};
  return std::nullopt;
}

std::optional<Shape> npy_shape(std::string_view text) {
  if (!text.starts_with('(')) return std::nullopt;
  text.remove_prefix(1);
  Shape shape;
  while (!text.starts_with(')')) {
    Index extent = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), extent);
    if (error != std::errc() || length(shape) == H5S_MAX_RANK) return std::nullopt;
    shape.push_back(extent);
    text.remove_prefix(end - text.data());
    if (text.starts_with('L')) text.remove_prefix(1);  // Python 2
    if (text.starts_with(',')) text.remove_prefix(1);
  }
  return shape;
}

std::unique_ptr<Array> open_npy(const File& file) {
  const Index version = unsigned_at(*file, 6, 1, false);
  if (version < 1 || version > 3) {
    throw InputError(file->path(), fmt::format(".npy version {} is not supported", version));
  }
  const int size_bytes = version == 1 ? 2 : 4;
  const Index size = unsigned_at(*file, 8, size_bytes, false);
  if (size > kMaxNpyHeader) throw InputError(file->path(), "the .npy header is too long");
  std::string header = header_bytes(*file, 8 + size_bytes, size);
  std::erase(header, ' ');
  std::ranges::replace(header, '"', '\'');

  const std::string_view type = npy_value(header, "descr");
  const std::string_view order = npy_value(header, "fortran_order");
  const std::optional<Shape> shape = npy_shape(npy_value(header, "shape"));
  if (type.empty() || !shape || !(order.starts_with("True") || order.starts_with("False"))) {
    throw InputError(file->path(), "the .npy header is damaged");
  }
  const std::string_view name = type[0] == '\'' ? type.substr(1, type.find('\'', 1) - 1) : "record";
  const std::optional<Element> element = npy_element(name);
  if (!element) {
    throw InputError(file->path(),
                     fmt::format("its dtype '{}' is not an integer or a float of up to 64 bits",
                                 name.substr(0, 32)));
  }
  return array_to_the_end(file, 8 + size_bytes + size, *shape, *element, order.starts_with("True"));
}

std::optional<Element> idx_element(std::string_view magic) {
  if (magic.size() < 4 || magic[0] != 0 || magic[1] != 0) return std::nullopt;
  switch (magic[2]) {
    case 0x08:
      return Element{Kind::unsigned_integer, 1};
    case 0x09:
      return Element{Kind::signed_integer, 1};
    case 0x0B:
      return Element{Kind::signed_integer, 2, true};
    case 0x0C:
      return Element{Kind::signed_integer, 4, true};
    case 0x0D:
      return Element{Kind::ieee_float, 4, true};
    case 0x0E:
      return Element{Kind::ieee_float, 8, true};
    default:
      return std::nullopt;
  }
}

std::unique_ptr<Array> open_idx(const File& file, Element element) {
  Shape shape(unsigned_at(*file, 3, 1, true));
  Index offset = 4;
  for (Index& extent : shape) {
    extent = unsigned_at(*file, offset, 4, true);
    offset += 4;
  }
  return array_to_the_end(file, offset, shape, element, false);
}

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

std::unique_ptr<Array> open_tokens(const File& file, int element_bytes) {
  if (file->size() % element_bytes != 0) {
    throw InputError(file->path(),
                     fmt::format("truncated: {} bytes are not a whole number of {}-byte tokens",
                                 file->size(), element_bytes));
  }
  return dense_array(file, 0, {file->size() / element_bytes},
                     {Kind::unsigned_integer, element_bytes});
}

std::unique_ptr<Array> open_array(const SourceSpec& source) {
  const auto file = std::make_shared<InputFile>(source.file);
  if (h5::has_signature(*file)) return open_hdf5(file, source);
  if (!source.dataset.empty()) {
    throw InputError(source.file, "not an HDF5 file, so it has no dataset " + source.dataset);
  }
  // Wide tokens can begin with any bytes.
  const bool may_be_gzip = source.element_bytes == 1 || source.file.ends_with(".gz");
  if (may_be_gzip && file->text(0, 2) == "\x1f\x8b") file->inflate();
  const std::string magic = file->text(0, 8);
  if (magic.starts_with(kNpyMagic)) return open_npy(file);
  if (source.window > 0) return open_tokens(file, source.element_bytes);
  if (const auto element = idx_element(magic)) return open_idx(file, *element);
  if (magic.empty()) throw InputError(source.file, "the file is empty");
  if (magic.starts_with("PK\3\4")) {
    throw InputError(source.file, "is a zip archive, such as .npz; unpack its .npy files");
  }
  throw InputError(source.file, "not an HDF5, .npy or IDX file; text and tokens need a `window`");
}

}  // namespace

std::unique_ptr<Array> open_data_file(const SourceSpec& source) {
  std::unique_ptr<Array> array = open_array(source);
  const Shape& shape = array->shape();
  if (shape.empty()) throw InputError(source.file, "holds a single number, not samples");
  if (source.window == 0) return array;
  if (shape.size() != 1) {
    throw InputError(source.file,
                     "`window` needs a flat sequence, but the array has shape " + to_string(shape));
  }
  return windows(std::move(array), source.window, source.stride > 0 ? source.stride : source.window,
                 source.offset);
}

std::unique_ptr<RaggedArray> open_ragged_file(const SourceSpec& source, Index longest) {
  const auto file = std::make_shared<InputFile>(source.file);
  if (!h5::has_signature(*file)) throw InputError(source.file, "a ragged input needs an HDF5 file");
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
          source.file,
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
  return std::make_unique<RaggedArray>(std::move(entries), *open_hdf5(file, offsets), longest,
                                       source.file);
}

SourceSpec for_another_file(SourceSpec source, const std::string& file,
                            const std::string& dataset) {
  const auto opened = std::make_shared<InputFile>(file);
  const bool keep = dataset.empty() && !source.dataset.empty() && h5::has_signature(*opened) &&
                    h5::Reader(opened).has(source.dataset);
  if (!keep) source.dataset = dataset;
  if (!source.offsets.empty() &&
      !(h5::has_signature(*opened) && h5::Reader(opened).has(source.offsets)))
    source.offsets.clear();
  source.file = file;
  if (source.window > 0 && open_array(source)->shape().size() != 1) source.window = 0;
  return source;
}

}  // namespace weft::io
