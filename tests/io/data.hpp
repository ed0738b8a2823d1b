#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <zlib.h>

#include <numeric>

#include "io/files.hpp"
#include "support/command.hpp"
#include "weft/io/dataset.hpp"

// What the tests of data sources share.
namespace weft::io {

using test::bytes_of;
using test::npy;
using test::refusal;
using testing::AllOf;
using testing::HasSubstr;
using Numbers = std::vector<double>;

template <class T = double>
std::vector<T> counting(Index count) {
  std::vector<T> values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

inline Numbers read(const Dataset& data, const Batch& batch, const InputBox& part, DType dtype) {
  std::vector<std::byte> bytes(data.bytes(part));
  data.read(batch, part, bytes.data());
  Numbers values(part.box.volume());
  for (int i = 0; i < length(values); ++i) values[i] = load_element(dtype, bytes.data(), i);
  return values;
}

class Data : public testing::Test {
 protected:
  SourceSpec file(const std::string& name, const std::string& bytes, SourceSpec source = {}) {
    if (source.input.empty()) source.input = "x";
    source.file = directory.write(name, bytes);
    return source;
  }

  SourceSpec hdf5(const std::string& name, hid_t type, const Shape& shape, const Numbers& values,
                  const Shape& chunk = {}) {
    test::add_hdf5(directory / name, "/group/x", type, shape, values, chunk);
    return {.input = "x", .file = directory / name, .dataset = "/group/x"};
  }

  SourceSpec gzip(const std::string& name, const std::string& bytes, const SourceSpec& base = {}) {
    SourceSpec source = file(name, "", base);
    gzFile stream = gzopen(source.file.c_str(), "wb");
    gzwrite(stream, bytes.data(), length(bytes));
    gzclose(stream);
    return source;
  }

  static Numbers all(const SourceSpec& source, const Shape& sample, DType dtype = DType::f32) {
    const Dataset data({{"x", sample, dtype}}, {source}, "train", {});
    Shape shape = sample;
    shape.insert(shape.begin(), *data.samples());
    return read(data, {.rows = shape[0]}, {"x", Box::whole(shape)}, dtype);
  }

  static std::string refused(const SourceSpec& source, const Shape& sample = {},
                             DType dtype = DType::f32) {
    return refusal([&] { all(source, sample, dtype); });
  }

  test::TemporaryDirectory directory;
};

}  // namespace weft::io
