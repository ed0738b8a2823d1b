#include <cmath>

#include "fuzz/targets.hpp"
#include "weft/base/error.hpp"
#include "weft/io/data_file.hpp"
#include "weft/io/file.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::fuzz {
namespace {

// Reads an array whole, and then its last element alone.
void read_all(const io::Array& array) {
  const Index count = volume(array.shape());
  if (count == 0 || count > 1 << 16) return;
  const int size = array.element().bytes;
  std::string whole(count * size, '\0');
  array.read(Box::whole(array.shape()), whole.data());
  Box corner = Box::whole(array.shape());
  for (Range& range : corner.ranges) range.lo = range.hi - 1;
  std::string last(size, '\0');
  array.read(corner, last.data());
  require(whole.ends_with(last), "a box has the values of the whole");
  std::vector<Index> converted(count);
  for (const DType dtype : {DType::bf16, DType::i32, DType::i64}) {
    io::convert(array.element(), whole.data(), count, {2, -1}, dtype, converted.data());
  }
}

void read_data(std::string_view bytes, const TableSpec& table = {}) {
  const SourceSpec source{.input = "x", .file = scratch_file(bytes), .table = table};
  std::vector<io::MatchedFile> files{{source.file}};
  std::vector<std::string> columns;
  read_all(*io::open_data_files(source, files, columns));
}

}  // namespace

// These two leave out the signature, so that no effort goes to the other formats.
void npy(std::string_view bytes) { read_data("\x93NUMPY" + std::string(bytes)); }
void idx(std::string_view bytes) { read_data(std::string(2, '\0') + std::string(bytes)); }

// The bits of the first byte are the source's settings.
void csv(std::string_view bytes) {
  if (bytes.empty()) throw InputError("there are no settings");
  const auto has = [settings = static_cast<unsigned char>(bytes[0])](unsigned bit) {
    return (settings >> bit & 1U) != 0;
  };
  TableSpec table;
  if (has(0)) table.columns = {"a", "b"};
  if (has(1)) table.columns.emplace_back("f*");
  if (has(2)) table.except = {"id", "1"};
  if (has(3)) table.header = has(4);
  if (!has(3) && has(4)) table.classes = {"cat", "dog"};
  if (has(5)) table.decimal = ',';
  if (has(7)) table.delimiter = ' ';
  read_data(bytes.substr(1), table);
}

void safetensors(std::string_view bytes) {
  const io::SafetensorsReader reader(std::make_shared<io::InputFile>(scratch_file(bytes)));
  for (const auto& [name, entry] : reader.entries()) read_all(*reader.open(name));
}

}  // namespace weft::fuzz
