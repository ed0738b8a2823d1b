#pragma once

#include <hdf5.h>

#include <cstring>
#include <functional>
#include <string>
#include <vector>

#include "weft/base/shape.hpp"

// Makes and alters input files without the code under test.
namespace weft::test {

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

// `type` is such as "<f4".
std::string npy(const std::string& type, const Shape& shape, const std::string& data,
                bool fortran_order = false, int version = 1);
// `header` is the JSON text.
std::string safetensors(const std::string& header, const std::string& data);

// Adds a dataset to a file, which it creates if need be. Chunks are compressed.
void add_hdf5(const std::string& file, const std::string& dataset, hid_t type, const Shape& shape,
              const std::vector<double>& values, const Shape& chunk = {});
void set_attribute(const std::string& file, const char* name, Index value);

struct Values {
  Shape shape;
  std::vector<double> values;

  bool operator==(const Values&) const = default;
};

Values read_hdf5(const std::string& file, const std::string& dataset);

void overwrite(const std::string& file, Index offset, const std::string& bytes);
void flip_byte(const std::string& file, Index offset);

// The message of the InputError that `work` throws, or a text that says that there was none.
std::string refusal(const std::function<void()>& work);

Index peak_resident_bytes();

}  // namespace weft::test
