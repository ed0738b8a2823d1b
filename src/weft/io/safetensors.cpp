#include "weft/io/safetensors.hpp"

#include <fmt/core.h>

#include <array>
#include <nlohmann/json.hpp>

#include "weft/io/file.hpp"
#include "weft/io/format.hpp"
#include "weft/io/shard_reader.hpp"
#include "weft/io/weights.hpp"

namespace weft::io {
namespace {

using Json = nlohmann::json;
using Kind = Element::Kind;

constexpr Index kLengthBytes = 8;
constexpr Index kMaxHeaderBytes = Index{16} << 20;
constexpr int kMaxHeaderDepth = 4;
constexpr int kMostHeaderValues = 400'000;  // a tensor has about 6

struct NamedElement {
  std::string_view name;
  Element element;
};

constexpr std::array<NamedElement, 6> kElements{{{"F64", {Kind::ieee_float, 8}},
                                                 {"F32", {Kind::ieee_float, 4}},
                                                 {"F16", {Kind::ieee_float, 2}},
                                                 {"BF16", {Kind::brain_float, 2}},
                                                 {"I64", {Kind::signed_integer, 8}},
                                                 {"I32", {Kind::signed_integer, 4}}}};

std::optional<Shape> whole_numbers(const Json& list) {
  if (!list.is_array()) return std::nullopt;
  Shape numbers;
  for (const Json& item : list) {
    if (!item.is_number_unsigned() || item.get<Index>() < 0) return std::nullopt;
    numbers.push_back(item.get<Index>());
  }
  return numbers;
}

// Values cost far more memory than their text, so too many are refused before parsing.
void check_size(const std::string& json, const std::string& path) {
  int depth = 0;
  int values = 0;
  bool quoted = false;
  for (std::size_t i = 0; i < json.size(); ++i) {
    const char c = json[i];
    if (quoted && c == '\\') ++i;
    if (c == '"') quoted = !quoted;
    if (!quoted && (c == '[' || c == '{')) ++depth;
    if (!quoted && (c == ']' || c == '}')) --depth;
    if (!quoted && c == ',') ++values;
    if (depth > kMaxHeaderDepth) throw InputError(path, "the safetensors header is damaged");
    if (values > kMostHeaderValues) {
      throw InputError(
          path, fmt::format("the safetensors header has more than {} values", kMostHeaderValues));
    }
  }
}

}  // namespace

SafetensorsReader::SafetensorsReader(std::shared_ptr<const InputFile> file)
    : file_(std::move(file)) {
  const std::string& path = file_->path();
  if (file_->text(kLengthBytes, 1) != "{") {
    throw InputError(path, "neither an HDF5 nor a safetensors file");
  }
  Index header_bytes = 0;
  file_->read(0, kLengthBytes, &header_bytes);
  if (header_bytes < 0 || header_bytes > kMaxHeaderBytes) {
    throw InputError(path, "the safetensors header is longer than 16 MiB");
  }
  std::string text(header_bytes, '\0');
  file_->read(kLengthBytes, header_bytes, text.data());
  check_size(text, path);
  Json header = Json::parse(text, nullptr, false);
  if (!header.is_object()) throw InputError(path, "the safetensors header is damaged");
  header.erase("__metadata__");

  const Index start = kLengthBytes + header_bytes;
  for (auto item = header.begin(); item != header.end(); ++item) {
    Json fields = item->is_object() ? std::move(*item) : Json::object();
    const std::optional<Shape> shape = whole_numbers(fields["shape"]);
    const Shape offsets = whole_numbers(fields["data_offsets"]).value_or(Shape{});
    if (!fields["dtype"].is_string() || !shape || offsets.size() != 2 || offsets[0] > offsets[1]) {
      throw InputError(path, fmt::format("the header's entry for '{}' is damaged", item.key()));
    }
    if (offsets[1] > file_->size() - start) {
      throw InputError(path, fmt::format("truncated: it ends before '{}' does", item.key()));
    }
    entries_[item.key()] = {fields["dtype"], *shape, {start + offsets[0], start + offsets[1]}};
  }
}

std::unique_ptr<Array> SafetensorsReader::open(const std::string& name) const {
  const Entry& entry = entries_.at(name);
  const auto known = std::ranges::find(kElements, entry.dtype, &NamedElement::name);
  if (known == kElements.end()) {
    throw InputError(
        file_->path(),
        fmt::format("'{}' has dtype {}; weights must be F32, F64, F16 or BF16", name, entry.dtype));
  }
  if (checked_bytes(entry.shape, known->element.bytes) != entry.bytes.size()) {
    throw InputError(file_->path(),
                     fmt::format("'{}' has {} bytes, which is not {} of shape {}", name,
                                 entry.bytes.size(), entry.dtype, to_string(entry.shape)));
  }
  return dense_array(file_, entry.bytes.lo, entry.shape, known->element);
}

void write_safetensors(const std::string& from, const std::string& path,
                       const std::vector<StoredTensor>& tensors) {
  const StoredFile source(from);
  // Wide elements go first, so that every tensor is aligned.
  std::vector<StoredTensor> ordered = tensors;
  std::ranges::stable_sort(ordered, std::greater{},
                           [](const StoredTensor& tensor) { return size_of(tensor.dtype); });
  Json header;
  header["__metadata__"]["format"] = "pt";
  Index end = 0;
  for (const StoredTensor& tensor : ordered) {
    const Element element = element_of(tensor.dtype);
    const Index begin = std::exchange(end, end + volume(tensor.shape) * element.bytes);
    Json& entry = header[tensor.name];
    entry["dtype"] = std::ranges::find(kElements, element, &NamedElement::element)->name;
    entry["shape"] = tensor.shape;
    entry["data_offsets"] = Shape{begin, end};
  }
  std::string text = header.dump();
  const Index header_bytes = ceil_div(length(text), kLengthBytes) * kLengthBytes;
  text.resize(header_bytes, ' ');

  PartialFile file(path, true);
  file.check_room(kLengthBytes + header_bytes + end);
  file.append(&header_bytes, kLengthBytes);
  file.append(text.data(), header_bytes);
  ShardReader reader;
  const auto append = [&](const void* data, Index bytes) { file.append(data, bytes); };
  for (const StoredTensor& tensor : ordered) {
    source.verify(tensor, reader.scan(*source.open(tensor), {0, volume(tensor.shape)}, append));
  }
  file.sync();
  file.publish();
}

}  // namespace weft::io
