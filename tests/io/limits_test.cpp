#include "io/data.hpp"
#include "weft/io/file.hpp"
#include "weft/io/hdf5.hpp"
#include "weft/io/safetensors.hpp"

namespace weft::io {
namespace {

using Limits = Data;

TEST_F(Limits, AHeaderIsJudgedBeforeTheRestIsDecompressed) {
  // Whoever reads these files to the end finds them truncated.
  const auto cut_short = [&](const std::string& head) {
    const SourceSpec source = gzip("a.gz", head + std::string(4 << 20, '1'));
    std::filesystem::resize_file(source.file, std::filesystem::file_size(source.file) - 3);
    return refused(source);
  };
  EXPECT_THAT(cut_short(npy("|u1", {3}, "")), HasSubstr("more bytes follow"));
  EXPECT_THAT(cut_short(npy("|u1", {Index{1} << 40}, "")), HasSubstr("it has at most"));
  EXPECT_THAT(cut_short("a,b\n"), HasSubstr("choose with `columns`"));
  EXPECT_THAT(cut_short("\1"), HasSubstr("not an HDF5, .npy, IDX or CSV file"));
}

TEST_F(Limits, HeadersAreBounded) {
  EXPECT_THAT(refused(file("a.npy", std::string("\x93NUMPY\2\0\0\0\0\x7f", 12))),
              HasSubstr("longer than 1 MiB"));
  EXPECT_THAT(refused(file("idx", std::string("\0\0\x08\xff", 4))), HasSubstr("IDX header"));
  EXPECT_THAT(
      refused(file("a.csv", "x\n1\n" + std::string(300'000, ','), {.table = {.delimiter = ','}})),
      HasSubstr("more than 262144 cells"));

  const auto weights = [&](const std::string& bytes) {
    return refusal([&] {
      const SafetensorsReader reader(std::make_shared<InputFile>(directory.write("w", bytes)));
    });
  };
  EXPECT_THAT(weights(bytes_of<Index>({Index{1} << 40}) + "{}"), HasSubstr("longer than 16 MiB"));
  EXPECT_THAT(weights(test::safetensors("{" + std::string(500'000, ','), "")),
              HasSubstr("more than 400000 values"));
  EXPECT_THAT(weights(test::safetensors("{\"a\":" + std::string(99, '['), "")),
              HasSubstr("damaged"));
}

TEST_F(Limits, APatternMatchesABoundedNumberOfFiles) {
  // Links to one folder make many paths of few files.
  for (int i = 0; i < 320; ++i) {
    directory.write("all/" + std::to_string(i), "");
    std::filesystem::create_directory_symlink("all", directory / ("link" + std::to_string(i)));
  }
  EXPECT_THAT(refused({.input = "x", .file = directory / "link*/*"}),
              HasSubstr("matches more than 100000 files"));
}

TEST_F(Limits, LinksThatFormCyclesOrDangleDoNotHideTheDataset) {
  SourceSpec source = hdf5("a.h5", H5T_IEEE_F32LE, {2}, {1, 2});
  source.dataset.clear();
  const auto edit = [&](const std::function<void(hid_t)>& change) {
    change(h5::Handle(H5Fopen(source.file.c_str(), H5F_ACC_RDWR, H5P_DEFAULT)));
  };
  edit([](hid_t id) {
    for (const char* name : {"a", "b", "c", "d", "e", "f"}) {
      h5::check(H5Lcreate_hard(id, "/", id, name, H5P_DEFAULT, H5P_DEFAULT));
    }
    h5::check(H5Lcreate_soft("/gone", id, "old", H5P_DEFAULT, H5P_DEFAULT));
  });
  EXPECT_EQ(all(source, {}), (Numbers{1, 2}));
  test::add_hdf5(source.file, "/1/2/3/4/5/6/7/8/9/10/11/12/13/14/15/16/17/y", H5T_STD_I8LE, {1},
                 {0});
  EXPECT_THAT(refused(source), HasSubstr("more than 16 deep"));
}

}  // namespace
}  // namespace weft::io
