#include "io/files.hpp"

#include <fmt/core.h>
#include <sys/resource.h>

#include <filesystem>
#include <fstream>

#include "weft/io/hdf5.hpp"

namespace weft::test {

using io::h5::check;
using io::h5::Handle;

std::string npy(const std::string& type, const Shape& shape, const std::string& data,
                bool fortran_order, int version) {
  std::string extents;
  for (const Index extent : shape) extents += std::to_string(extent) + ", ";
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }}\n", type,
                  fortran_order ? "True" : "False", extents);
  return "\x93NUMPY" + std::string{static_cast<char>(version), 0} +
         bytes_of<int>({length(header)}).substr(0, version == 1 ? 2 : 4) + header + data;
}

std::string safetensors(const std::string& header, const std::string& data) {
  return bytes_of<Index>({length(header)}) + header + data;
}

void add_hdf5(const std::string& file, const std::string& dataset, hid_t type, const Shape& shape,
              const std::vector<double>& values, const Shape& chunk) {
  const Handle id(std::filesystem::exists(file)
                      ? H5Fopen(file.c_str(), H5F_ACC_RDWR, H5P_DEFAULT)
                      : H5Fcreate(file.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT));
  const Handle links(H5Pcreate(H5P_LINK_CREATE));
  check(H5Pset_create_intermediate_group(links, 1));
  const Handle creation(H5Pcreate(H5P_DATASET_CREATE));
  if (!chunk.empty()) {
    const std::vector<hsize_t> dims(chunk.begin(), chunk.end());
    check(H5Pset_chunk(creation, length(dims), dims.data()));
    check(H5Pset_deflate(creation, 1));
  }
  const Handle data(
      H5Dcreate2(id, dataset.c_str(), type, io::h5::space_of(shape), links, creation, H5P_DEFAULT));
  if (values.empty()) return;
  check(H5Dwrite(data, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, values.data()));
}

void set_attribute(const std::string& file, const char* name, Index value) {
  const Handle id(H5Fopen(file.c_str(), H5F_ACC_RDWR, H5P_DEFAULT));
  check(H5Awrite(Handle(H5Aopen(id, name, H5P_DEFAULT)), H5T_NATIVE_INT64, &value));
}

Values read_hdf5(const std::string& file, const std::string& dataset) {
  const Handle id(H5Fopen(file.c_str(), H5F_ACC_RDONLY, H5P_DEFAULT));
  const Handle data(H5Dopen2(id, dataset.c_str(), H5P_DEFAULT));
  std::vector<hsize_t> dims(H5S_MAX_RANK);
  dims.resize(check(H5Sget_simple_extent_dims(Handle(H5Dget_space(data)), dims.data(), nullptr)));
  Values read{{dims.begin(), dims.end()}};
  read.values.resize(volume(read.shape));
  check(H5Dread(data, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, read.values.data()));
  return read;
}

void overwrite(const std::string& file, Index offset, const std::string& bytes) {
  std::fstream stream(file, std::ios::in | std::ios::out | std::ios::binary);
  stream.exceptions(std::ios::failbit | std::ios::badbit);
  stream.seekp(offset).write(bytes.data(), length(bytes)).flush();
}

void flip_byte(const std::string& file, Index offset) {
  const int byte = std::ifstream(file, std::ios::binary).seekg(offset).get();
  overwrite(file, offset, {static_cast<char>(~byte)});
}

std::string refusal(const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    return error.what();
  }
  return "(accepted)";
}

Index peak_resident_bytes() {
  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  return usage.ru_maxrss * 1024;
}

}  // namespace weft::test
