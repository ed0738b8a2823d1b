#include "docs/data_files.hpp"

#include "io/files.hpp"

namespace weft::test {
namespace {

// 0, step, 2 step, ..., modulo the limit.
template <class T = double>
std::vector<T> cycle(const Shape& shape, Index limit, Index step = 1) {
  Index count = 1;
  for (const Index extent : shape) count *= extent;
  std::vector<T> values;
  values.reserve(count);
  for (Index i = 0; i < count; ++i) values.push_back(static_cast<T>(i * step % limit));
  return values;
}

void add_array(const std::string& file, const std::string& dataset, hid_t type, const Shape& shape,
               Index limit) {
  add_hdf5(file, dataset, type, shape, cycle(shape, limit));
}

// `shape` is [samples, length, ...]. The values are ones, so that none is CTC's blank.
void add_ragged(const std::string& file, const std::string& group, hid_t type, Shape shape) {
  const Shape offsets{shape[0] + 1};
  add_hdf5(file, group + "/offsets", H5T_STD_I64LE, offsets,
           cycle(offsets, offsets[0] * shape[1], shape[1]));
  shape[1] *= shape[0];
  shape.erase(shape.begin());
  add_hdf5(file, group + "/values", type, shape, std::vector(cycle(shape, 1).size(), 1.0));
}

}  // namespace

void write_files(const TemporaryDirectory& directory, const Page& page) {
  // data.md
  add_array(directory / "images.h5", "/x", H5T_STD_U8LE, {300, 28, 28}, 251);
  directory.write("labels.npy", npy("<i4", {300}, bytes_of(cycle<int>({300}, 10))));

  // formats.md
  directory.write("pretrained.safetensors",
                  safetensors(R"({"stem.bias": {"dtype": "F32", "shape": [16], )"
                              R"("data_offsets": [0, 64]}})",
                              bytes_of(cycle<float>({16}, 2))));

  // sequences.md
  add_ragged(directory / "speech.h5", "/frames", H5T_IEEE_F32LE, {64, 40, 16});
  add_ragged(directory / "speech.h5", "/letters", H5T_STD_I32LE, {64, 3});

  // tutorial.md
  add_array(directory / "signals.h5", "/signal", H5T_IEEE_F64LE, {5000, 128}, 3);
  add_array(directory / "signals.h5", "/kind", H5T_STD_I64LE, {5000}, 3);
  add_array(directory / "new.h5", "/signal", H5T_IEEE_F64LE, {10, 128}, 3);

  for (const Block& block : page.blocks) {
    if (block.settings.contains("file")) directory.write(block.settings.at("file"), block.text);
  }
}

}  // namespace weft::test
