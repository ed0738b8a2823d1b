#include <fmt/core.h>
#include <sys/resource.h>

#include <set>

#include "io/data.hpp"
#include "weft/io/hdf5.hpp"

namespace weft::io {
namespace {

class Patterns : public Data {
 protected:
  SourceSpec pattern(const std::string& name, SourceSpec source = {}) {
    if (source.input.empty()) source.input = "x";
    source.file = directory / name;
    return source;
  }

  void numbers(const std::string& name, const Numbers& values) {
    file(name, npy("<f8", {length(values)}, bytes_of(values)));
  }
};

TEST_F(Patterns, JoinFilesOfAnyFormatInTheOrderOfTheirNumbers) {
  file("d [1]/part-10", npy("<i2", {1, 2}, bytes_of<std::int16_t>({6, 7})));
  file("d [1]/part-9", "b,a\n5,4\n");
  file("d [1]/part-3", npy("<f4", {0}, ""));
  file("d [1]/.part-4", "a copy that a file manager left");
  test::add_hdf5(directory / "d [1]/part-2", "/x", H5T_IEEE_F32BE, {2, 2}, counting(4), {1, 2});
  EXPECT_THAT(refused(pattern("d [1]/*part-*"), {2}), HasSubstr("part-9:1: read as a table"));
  file("d [1]/part-9", npy("<f8", {1, 2}, bytes_of<double>({4, 5})));
  EXPECT_EQ(all(pattern("d [1]/*part-*"), {2}), counting(8));
  EXPECT_EQ(all(pattern("d*/part-[29]"), {2}), counting(6));

  const Dataset data({{"x", {2}}}, {pattern("d [1]/part-*")}, "train", {});
  EXPECT_EQ(read(data, {.rows = 4}, {"x", {{{1, 4}, {1, 2}}}}, DType::f32), (Numbers{3, 5, 7}));
}

TEST_F(Patterns, FindTheColumnsOfEachTableAnew) {
  file("1.csv", "a,b\n0,1\n");
  file("2.csv", "Title\nb;a\n3,0;2,0\n");
  EXPECT_EQ(all(pattern("?.csv", {.table = {.columns = {"a", "b"}}}), {2}), counting(4));
  file("3.csv", "B,a\n5,4\n");
  EXPECT_EQ(all(pattern("?.csv", {.table = {.columns = {"*"}}}), {2}), counting(6));
  file("4.csv", "a,c\n6,7\n");
  EXPECT_THAT(refused(pattern("?.csv", {.table = {.columns = {"*"}}}), {2}),
              HasSubstr("4.csv: it has the column 'c' where the files before it have 'b'"));
}

TEST_F(Patterns, MakeOneStreamOfTokens) {
  file("1.txt", "\1\2\3");
  file("2.txt", "\4\5");
  EXPECT_EQ(all(pattern("*.txt", {.window = 2, .offset = 1}), {2}), (Numbers{2, 3, 4, 5}));
}

TEST_F(Patterns, JoinSequences) {
  const auto write = [&](const char* name, const Numbers& values, const Numbers& offsets) {
    test::add_hdf5(directory / name, "/x/values", H5T_STD_I32LE, {length(values)}, values);
    test::add_hdf5(directory / name, "/x/offsets", H5T_STD_I32LE, {length(offsets)}, offsets);
  };
  write("1.h5", {1, 2, 3}, {0, 1, 3});
  write("2.h5", {}, {0, 0});
  write("3.h5", {4, 5}, {0, 2});
  const Dataset data({{.name = "x", .sample_shape = {2}, .ragged = "time"}}, {pattern("*.h5")},
                     "train", {.ragged = {{"time", {2}}}});
  EXPECT_EQ(read(data, {.rows = 4}, {"x", Box::whole({4, 2})}, DType::f32),
            (Numbers{1, 0, 2, 3, 0, 0, 4, 5}));
}

TEST_F(Patterns, NameTheFileAtFault) {
  EXPECT_THAT(refused(pattern("x-*.npy")), HasSubstr("x-*.npy: no file matches"));
  numbers("x-1.npy", {1, 2});
  numbers("x-2.npy", {3, std::nan("")});
  EXPECT_THAT(
      refused(pattern("x-*.npy")),
      HasSubstr(fmt::format("sample 1 of {} has the value nan", (directory / "x-2.npy").string())));
  file("x-3.npy", npy("|u1", {1, 2}, "ab"));
  EXPECT_THAT(refused(pattern("x-*.npy")), HasSubstr("x-3.npy: its samples have shape [2]"));
}

TEST_F(Patterns, PairTheFilesOfTwoInputsByWhatTheirWildcardsMatch) {
  numbers("wing_input", {0});
  numbers("wing_tip_input", {1});
  numbers("wing_truth", {0});
  numbers("wing_tip_truth", {1});
  EXPECT_EQ(all(pattern("*_input"), {}), all(pattern("*_truth"), {}));

  for (const char* name : {"x-01.npy", "x-02.npy", "x-14.npy", "y1", "y3", "y14", "z-a", "z-b",
                           "z-c", "v1", "v2", "v14"})
    numbers(name, {0});
  const auto pair = [&](const char* other) {
    const Dataset data({{"x"}, {"y"}}, {pattern("x-*.npy"), pattern(other, {.input = "y"})},
                       "train", {});
  };
  EXPECT_THAT(refusal([&] { pair("y*"); }), HasSubstr("x-02.npy would go with"));
  for (const char* other : {"z-*", "y[0-9]*", "v*"}) EXPECT_NO_THROW(pair(other));
  numbers("v1", {0, 0});
  numbers("v2", {});
  EXPECT_THAT(refusal([&] { pair("v*"); }), HasSubstr("v1 has 2"));
}

TEST_F(Patterns, KeepFewFilesOpenAndNoticeOneThatChanged) {
  constexpr int kFiles = 150;
  for (int i = 0; i < kFiles; ++i) {
    const std::string name = fmt::format("part-{}", i);
    if (i % 2 == 0) numbers(name, {1.0 * i});
    if (i % 2 == 1) hdf5(name, H5T_IEEE_F64LE, {1}, {1.0 * i}, {1});
  }
  rlimit limit{};
  getrlimit(RLIMIT_NOFILE, &limit);
  const rlimit low{64, limit.rlim_max};
  setrlimit(RLIMIT_NOFILE, &low);
  const Dataset data({{"x"}}, {pattern("part-*")}, "train", {.shuffle = true});
  const auto epoch = [&] {
    return read(data, {.rows = kFiles}, {"x", Box::whole({kFiles})}, DType::f32);
  };
  EXPECT_THAT(epoch(), testing::UnorderedElementsAreArray(counting(kFiles)));
  setrlimit(RLIMIT_NOFILE, &limit);
  numbers("part-8", {8, 8});
  EXPECT_THAT(refusal(epoch), HasSubstr("part-8: the file has changed"));
}

TEST_F(Patterns, AVirtualDatasetMustHaveAllItsParts) {
  hdf5("0.h5", H5T_IEEE_F32LE, {2}, {1, 2});
  hdf5("1.h5", H5T_IEEE_F32LE, {2}, {3, 4});
  {
    const h5::Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    const h5::Handle space = h5::space_of({4});
    for (const Index part : {0, 1}) {
      h5::select(space, {{{2 * part, 2 * part + 2}}});
      h5::check(H5Pset_virtual(creation, space, fmt::format("{}.h5", part).c_str(), "/group/x",
                               h5::space_of({2})));
    }
    const h5::Handle id(
        H5Fcreate((directory / "all.h5").c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT));
    const h5::Handle data(
        H5Dcreate2(id, "x", H5T_IEEE_F32LE, h5::space_of({4}), H5P_DEFAULT, creation, H5P_DEFAULT));
  }
  EXPECT_EQ(all(pattern("all.h5"), {}), (Numbers{1, 2, 3, 4}));
  std::filesystem::remove(directory / "1.h5");
  EXPECT_THAT(refused(pattern("all.h5")), HasSubstr("its part 1.h5:/group/x is missing"));
  test::add_hdf5(directory / "1.h5", "/y", H5T_IEEE_F32LE, {2}, {3, 4});
  EXPECT_THAT(refused(pattern("all.h5")), HasSubstr("its part 1.h5:/group/x is missing"));
}

}  // namespace
}  // namespace weft::io
