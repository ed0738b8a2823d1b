// Writes the ragged HDF5 files that the example decks for sequences read.

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "corpus.hpp"
#include "weft/base/error.hpp"
#include "weft/io/hdf5.hpp"

namespace {

using namespace weft;
namespace h5 = io::h5;

void write_dataset(hid_t file, const std::string& name, DType dtype, Shape row,
                   const std::vector<double>& values) {
  row.insert(row.begin(), static_cast<Index>(values.size()) / volume(row));
  const h5::Handle links(H5Pcreate(H5P_LINK_CREATE));
  h5::check(H5Pset_create_intermediate_group(links, 1));
  const h5::Handle dataset(H5Dcreate2(file, name.c_str(), h5::type_of(dtype), h5::space_of(row),
                                      links, H5P_DEFAULT, H5P_DEFAULT));
  h5::check(H5Dwrite(dataset, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
}

// The file appears under its name only once it is complete.
void write_corpus(const corpus::Corpus& columns, const std::filesystem::path& path) {
  std::filesystem::create_directories(std::filesystem::absolute(path).parent_path());
  const std::string draft = fmt::format("{}.{}.tmp", path.string(), getpid());
  const auto lock = h5::lock();
  h5::Handle file(H5Fcreate(draft.c_str(), H5F_ACC_TRUNC, H5P_DEFAULT, h5::file_access()));
  for (const auto& [name, column] : columns) {
    const bool ragged = !column.offsets.empty();
    write_dataset(file, ragged ? name + "/values" : name, column.dtype, column.row, column.values);
    if (ragged) write_dataset(file, name + "/offsets", DType::i64, {}, column.offsets);
  }
  h5::check(H5Fclose(file.release()));
  std::filesystem::rename(draft, path);
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const std::string kind = argc == 3 || argc == 4 ? argv[1] : "";
    if (kind != "topics" && kind != "punctuation" && kind != "speech") {
      throw InputError("usage: weft-corpus topics|punctuation|speech FILE.h5 [FORTUNES_FOLDER]");
    }
    const char* fortunes = argc == 4 ? argv[3] : "/usr/share/games/fortunes";
    const auto from_text = kind == "topics" ? corpus::topics : corpus::punctuation;
    write_corpus(kind == "speech" ? corpus::speech() : from_text(fortunes), argv[2]);
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "weft-corpus: %s\n", error.what());
    return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : 1;
  }
}
