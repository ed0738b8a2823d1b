#include "weft/io/flat_formats.hpp"

#include <fmt/core.h>

#include <charconv>
#include <string_view>

#include "weft/base/error.hpp"
#include "weft/base/text.hpp"
#include "weft/io/file.hpp"

namespace weft::io {
namespace {

using Kind = Element::Kind;
using File = std::shared_ptr<const InputFile>;

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr int kMostDims = 32;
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
  const Index end = offset + volume(shape) * element.bytes;
  if (file->size_up_to(end + 1) > end) {
    throw InputError(file->path(), "more bytes follow its array of shape " + to_string(shape));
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
    if (error != std::errc() || length(shape) == kMostDims) return std::nullopt;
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
  if (size > kMaxNpyHeader) throw InputError(file->path(), "the .npy header is longer than 1 MiB");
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
    throw InputError(
        file->path(),
        fmt::format("its dtype {} is not an integer or a float of up to 64 bits", excerpt(name)));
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
  if (length(shape) > kMostDims) throw InputError(file->path(), "the IDX header is damaged");
  Index offset = 4;
  for (Index& extent : shape) {
    extent = unsigned_at(*file, offset, 4, true);
    offset += 4;
  }
  return array_to_the_end(file, offset, shape, element, false);
}

}  // namespace

std::unique_ptr<Array> try_npy(const File& file) {
  return file->text(0, kNpyMagic.size()) == kNpyMagic ? open_npy(file) : nullptr;
}

std::unique_ptr<Array> try_idx(const File& file) {
  const std::optional<Element> element = idx_element(file->text(0, 4));
  return element ? open_idx(file, *element) : nullptr;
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

}  // namespace weft::io
