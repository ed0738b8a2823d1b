#include "io/data.hpp"
#include "weft/io/hdf5.hpp"

#include <cmath>
#include <numbers>
#include <numeric>
#include <set>

#include "weft/io/loader.hpp"
#include "weft/io/normals.hpp"
#include "weft/io/permutation.hpp"
#include "weft/io/pieces.hpp"

namespace weft::io {
namespace {

using namespace std::string_literals;

// The elements of a box of an array of `shape`.
Numbers cut(const Numbers& whole, const Shape& shape, const Box& box) {
  const Shape strides = dense_strides(shape);
  Numbers part;
  for (int i = 0; i < length(whole); ++i) {
    bool inside = true;
    for (int d = 0; d < length(shape); ++d) {
      const Index at = i / strides[d] % shape[d];
      inside = inside && at >= box.ranges[d].lo && at < box.ranges[d].hi;
    }
    if (inside) part.push_back(whole[i]);
  }
  return part;
}

TEST_F(Data, EveryFormatGivesTheSameBoxes) {
  const Shape shape{5, 3, 4};
  const Numbers values = counting(60);
  std::vector<std::int16_t> fortran(60);
  std::string big_endian;
  for (int i = 0; i < 60; ++i) {
    fortran[i / 12 + 5 * (i / 4 % 3) + 15 * (i % 4)] = static_cast<std::int16_t>(i);
    big_endian += {0, 0, 0, static_cast<char>(i)};
  }
  const std::string dims = "\3\0\0\0\5\0\0\0\3\0\0\0\4"s;
  const std::string idx = "\0\0\x08"s + dims + bytes_of(counting<std::uint8_t>(60));
  const std::vector<SourceSpec> sources{
      file("f32.npy", npy("<f4", shape, bytes_of(counting<float>(60)))),
      file("v2.npy", npy("<f8", shape, bytes_of(values), false, 2)),
      file("v3.npy", npy("<u8", shape, bytes_of(counting<Index>(60)), false, 3)),
      file("big.npy", npy(">i4", shape, big_endian)),
      file("fortran.npy", npy("<i2", shape, bytes_of(fortran), true)),
      file("bytes-idx", idx),
      file("ints-idx", "\0\0\x0C"s + dims + big_endian),
      gzip("bytes-idx.gz", idx),
      hdf5("plain.h5", H5T_IEEE_F32LE, shape, values),
      hdf5("big.h5", H5T_IEEE_F64BE, shape, values),
      hdf5("long.h5", H5T_NATIVE_LDOUBLE, shape, values),
      hdf5("chunked.h5", H5T_STD_U16BE, shape, values, {2, 2, 3})};
  for (const SourceSpec& source : sources) {
    // The input has dims of size 1 that the files lack.
    const Dataset data({{"x", {1, 3, 1, 4}, DType::f32}}, {source}, "train", {});
    for (const Box& box :
         {Box::whole({5, 1, 3, 1, 4}), Box{{{1, 4}, {0, 1}, {1, 3}, {0, 1}, {1, 3}}},
          Box{{{4, 5}, {0, 1}, {0, 3}, {0, 1}, {2, 3}}}}) {
      EXPECT_EQ(read(data, {.rows = 5}, {"x", box}, DType::f32), cut(values, {5, 1, 3, 1, 4}, box))
          << source.file << to_string(box);
    }
  }
}

TEST_F(Data, BoxesWithWideGapsAreReadRight) {
  const Shape shape{70, 3000};
  const Numbers values = counting(volume(shape));
  const Dataset data({{"x", {3000}, DType::f64}},
                     {file("a.npy", npy("<f8", shape, bytes_of(values)))}, "train", {});
  for (const Box& box : {Box{{{3, 70}, {5, 9}}}, Box{{{0, 69}, {100, 2900}}}}) {
    EXPECT_EQ(read(data, {.rows = 70}, {"x", box}, DType::f64), cut(values, shape, box));
  }
}

TEST_F(Data, ValuesAreConvertedThenScaledAndShifted) {
  const std::vector<std::uint16_t> halves{0x3C00, 0xC100, 0x0001, 0x7BFF};
  EXPECT_EQ(all(file("half.npy", npy("<f2", {4}, bytes_of(halves))), {}),
            (Numbers{1, -2.5, 0x1p-24, 65504}));
  EXPECT_THAT(refused(file("half.npy", npy("<f2", {1}, "\0\xFC"s))), HasSubstr("value -inf"));
  const std::string bytes = npy("|u1", {3}, "\0\2\xFF"s);
  EXPECT_EQ(all(file("a.npy", bytes, {.scale = 0.5, .shift = -1}), {}), (Numbers{-1, 0, 126.5}));
  EXPECT_EQ(all(file("a.npy", bytes, {.shift = -1}), {}, DType::i32), (Numbers{-1, 1, 254}));
  EXPECT_EQ(all(file("a.npy", bytes), {}, DType::bf16), (Numbers{0, 2, 255}));
  // Labels as a column of floats.
  EXPECT_EQ(all(file("b.npy", npy("<f4", {2, 1}, bytes_of<float>({3, 7}))), {}, DType::i64),
            (Numbers{3, 7}));

  const Index odd = (Index{1} << 62) + 1;
  const Dataset data({{"x", {}, DType::i64}},
                     {file("c.npy", npy("<u8", {1}, bytes_of<Index>({odd})))}, "train", {});
  Index value = 0;
  data.read({.rows = 1}, {"x", Box::whole({1})}, &value);
  EXPECT_EQ(value, odd);
}

TEST_F(Data, AValueThatTheDtypeCannotHoldIsNamed) {
  const auto with = [&](double value) {
    return file("a.npy", npy("<f8", {3, 2}, bytes_of<double>({0, 1, 2, 3, 4, value})));
  };
  EXPECT_THAT(
      refused(with(2.5), {2}, DType::i64),
      AllOf(HasSubstr("input 'x': sample 2 of"), HasSubstr("2.5 at [1], which i64 cannot")));
  EXPECT_THAT(refused(with(3e9), {2}, DType::i32), HasSubstr("value 3000000000"));
  EXPECT_THAT(refused(with(NAN), {2}, DType::i32), HasSubstr("value nan"));
  EXPECT_THAT(refused(with(1e300), {2}), HasSubstr("1e+300 at [1], which f32 cannot"));
}

TEST_F(Data, AnIndexOutOfRangeNamesTheInputSampleAndValue) {
  const IndexLimit limit{Box{{{1, 3}}}, 10, -100, "loss"};
  const SourceSpec source =
      file("a.npy", npy("<i4", {4, 3}, bytes_of<int>({0, 0, 0, 99, 9, -100, 0, 0, 10, 0, -1, 0})),
           {.range_begin = 0.25, .where = "deck.yaml:3:4"});
  const Dataset data({{"x", {3}, DType::i64, {limit}}}, {source}, "train", {});
  const auto rows = [&](Range range, Range columns) {
    return refusal([&] { read(data, {.rows = 3}, {"x", {{range, columns}}}, DType::i64); });
  };
  EXPECT_EQ(rows({0, 1}, {0, 3}), "(accepted)");
  EXPECT_EQ(rows({1, 2}, {0, 2}), "(accepted)");
  EXPECT_EQ(rows({0, 2}, {2, 3}), "deck.yaml:3:4: input 'x': sample 2 of " + source.file +
                                      " has the value 10 at [2], outside the range 0 to 9 of "
                                      "layer 'loss'");
  EXPECT_THAT(rows({2, 3}, {0, 3}), HasSubstr("value -1 at [1]"));
  EXPECT_THAT(refusal([&] { data.check_values(); }), HasSubstr("sample 2"));
}

TEST_F(Data, TheCheckFindsValuesThatAreNotFinite) {
  const Dataset data({{"x", {}, DType::f32}},
                     {file("a.npy", npy("<f4", {3}, bytes_of<float>({0, NAN, 1})))}, "train", {});
  EXPECT_THAT(refusal([&] { data.check_values(); }),
              AllOf(HasSubstr("sample 1"), HasSubstr("nan")));
}

TEST_F(Data, BadFilesAreRefusedWithTheCause) {
  const std::string good = npy("|u1", {2, 2, 3}, std::string(12, 1));
  EXPECT_THAT(refused(file("a.npy", good), {3, 2}),
              AllOf(HasSubstr("expects samples of shape [3, 2]"), HasSubstr("of shape [2, 3]")));
  EXPECT_THAT(refused(file("a.npy", good), {6}), HasSubstr("shape [6]"));
  for (std::size_t size = 0; size < good.size(); ++size) {
    EXPECT_THAT(refused(file("a.npy", good.substr(0, size)), {2, 3}),
                HasSubstr(size >= 6 ? "truncated" : "a.npy"));
  }
  EXPECT_THAT(refused(file("a.npy", good + good), {2, 3}), HasSubstr("bytes follow"));
  EXPECT_THAT(refused(file("a.npy", npy("<c8", {1}, "12345678"))), HasSubstr("'<c8'"));
  EXPECT_THAT(refused(file("a.npy", npy("<f4", {Index{1} << 40, Index{1} << 40}, ""))),
              HasSubstr("impossible"));
  EXPECT_THAT(refused(file("a.npy", npy("<f4", {}, "1234"))), HasSubstr("single number"));
  EXPECT_THAT(refused(file("a.txt", "plain\ntext")), HasSubstr("`window`"));
  EXPECT_THAT(refused(file("a.bin", "123", {.window = 1, .element_bytes = 2})),
              HasSubstr("2-byte tokens"));
  EXPECT_THAT(refused({.input = "x", .file = directory / "absent"}), HasSubstr("No such file"));

  for (const SourceSpec& source :
       {gzip("a.gz", good), hdf5("a.h5", H5T_IEEE_F32LE, {2, 2, 3}, counting(12))}) {
    std::filesystem::resize_file(source.file, std::filesystem::file_size(source.file) - 3);
    EXPECT_THAT(refused(source, {2, 3}), HasSubstr("truncated"));
  }
  SourceSpec misnamed = hdf5("b.h5", H5T_IEEE_F32LE, {2}, counting(2));
  misnamed.dataset = "/grop/x";
  EXPECT_THAT(refused(misnamed), HasSubstr("did you mean '/group/x'"));
}

TEST_F(Data, EmptyAndUnequalSplitsAreRefused) {
  EXPECT_THAT(refused(file("a.npy", npy("<f4", {0}, ""))), HasSubstr("train set is empty"));
  EXPECT_THAT(refused(hdf5("a.h5", H5T_IEEE_F32LE, {0}, {})), HasSubstr("has no samples"));
  EXPECT_THAT(refused(file("a.npy", npy("|u1", {3}, "abc"), {.range_end = 0.2})),
              HasSubstr("selects none of the 3"));
  EXPECT_THAT(refused(file("a.txt", "abc", {.window = 4}), {4}), HasSubstr("too short"));
  EXPECT_THAT(refusal([&] {
                Dataset({{"x"}, {"y"}},
                        {file("x.npy", npy("|u1", {3}, "abc")),
                         file("y.npy", npy("|u1", {2}, "ab"), {.input = "y"})},
                        "test", {});
              }),
              AllOf(HasSubstr("'x' has 3 samples"), HasSubstr("'y' has 2")));
}

TEST_F(Data, RangesDivideTheSamplesWithNoGapOrOverlap) {
  const std::string bytes = npy("<f8", {100}, bytes_of(counting(100)));
  Numbers joined = all(file("a.npy", bytes, {.range_end = 0.29}), {});
  EXPECT_EQ(joined.size(), 29);
  for (const double value : all(file("a.npy", bytes, {.range_begin = 0.29}), {})) {
    joined.push_back(value);
  }
  EXPECT_EQ(joined, counting(100));
}

TEST_F(Data, AnHdf5FileThatTheLibraryCannotReadGetsAHint) {
  const SourceSpec newer = hdf5("a.h5", H5T_IEEE_F32LE, {2}, {1, 2});
  constexpr Index kSuperblockVersionAt = 8;
  test::overwrite(newer.file, kSuperblockVersionAt, "\x09");
  EXPECT_THAT(refused(newer), HasSubstr("a newer HDF5 wrote it"));

  constexpr H5Z_filter_t kFilter = 300;  // from the range that is kept for tests
  const H5Z_class2_t copy{H5Z_CLASS_T_VERS,
                          kFilter,
                          1,
                          1,
                          "copy",
                          nullptr,
                          nullptr,
                          [](unsigned, std::size_t, const unsigned*, std::size_t bytes,
                             std::size_t*, void**) { return bytes; }};
  const SourceSpec filtered{.input = "x", .file = directory / "b.h5"};
  h5::check(H5Zregister(&copy));
  {
    const h5::Handle creation(H5Pcreate(H5P_DATASET_CREATE));
    const hsize_t chunk = 2;
    h5::check(H5Pset_chunk(creation, 1, &chunk));
    h5::check(H5Pset_filter(creation, kFilter, H5Z_FLAG_MANDATORY, 0, nullptr));
    const h5::Handle id(H5Fcreate(filtered.file.c_str(), H5F_ACC_EXCL, H5P_DEFAULT, H5P_DEFAULT));
    const h5::Handle data(
        H5Dcreate2(id, "x", H5T_IEEE_F64LE, h5::space_of({2}), H5P_DEFAULT, creation, H5P_DEFAULT));
    h5::check(H5Dwrite(data, H5T_NATIVE_DOUBLE, H5S_ALL, H5S_ALL, H5P_DEFAULT, counting(2).data()));
  }
  EXPECT_EQ(all(filtered, {}), counting(2));
  h5::check(H5Zunregister(kFilter));
  EXPECT_THAT(refused(filtered), HasSubstr("compress the file with gzip"));
}

TEST_F(Data, TokensAndTargetsUseTheWindowsThatBothHave) {
  // Ten windows of tokens and nine of targets.
  const std::string text = bytes_of(counting<char>(40));
  const Dataset data(
      {{"x", {4}, DType::i32}, {"y", {4}, DType::i32}},
      {file("a.txt", text, {.window = 4, .range_begin = 0.8}),
       file("a.txt", text, {.input = "y", .window = 4, .offset = 1, .range_begin = 0.8})},
      "test", {});
  ASSERT_EQ(data.samples(), 2);
  const Box box{{{0, 2}, {2, 4}}};
  EXPECT_EQ(read(data, {.rows = 2}, {"x", box}, DType::i32), (Numbers{30, 31, 34, 35}));
  EXPECT_EQ(read(data, {.rows = 2}, {"y", box}, DType::i32), (Numbers{31, 32, 35, 36}));

  const SourceSpec overlapping{.window = 3, .stride = 2};
  const Numbers expected{0, 1, 2, 2, 3, 4};
  EXPECT_EQ(all(gzip("a.txt.gz", text.substr(0, 6), overlapping), {3}), expected);
  EXPECT_EQ(all(file("a.npy", npy("<i4", {6}, bytes_of(counting<int>(6))), overlapping), {3}),
            expected);
  SourceSpec in_hdf5 = hdf5("a.h5", H5T_STD_U16BE, {6}, counting(6));
  in_hdf5.window = 3;
  in_hdf5.stride = 2;
  EXPECT_EQ(all(in_hdf5, {3}), expected);
}

TEST_F(Data, ASparseTokenFileOfFiveGibibytesStreams) {
  const SourceSpec source = file("tokens.bin", "", {.window = 1024, .element_bytes = 4});
  const Index size = Index{5} << 30;
  const Index marker = (Index{1} << 32) + 4096 + 8;
  std::filesystem::resize_file(source.file, size);
  test::overwrite(source.file, marker, bytes_of<int>({70000}));
  test::overwrite(source.file, size - 4, bytes_of<int>({123456}));
  const Index before = test::peak_resident_bytes();

  const Dataset data({{"x", {1024}, DType::i32}}, {source}, "train", {});
  ASSERT_EQ(data.samples(), size / 4096);
  EXPECT_EQ(read(data, {{0, marker / 4096}, 1}, {"x", {{{0, 1}, {1, 4}}}}, DType::i32),
            (Numbers{0, 70000, 0}));
  EXPECT_EQ(read(data, {{0, size / 4096 - 1}, 1}, {"x", {{{0, 1}, {1023, 1024}}}}, DType::i32),
            Numbers{123456});

  const Dataset shuffled({{"x", {1024}, DType::i32}}, {source}, "train", {1, true});
  Loader loader(shuffled);
  for (Index sample = 0; sample < 8192; sample += 128) {
    loader.fetch({{0, sample}, 128}, {{"x", Box::whole({128, 1024})}});
  }
  [[maybe_unused]] const Index grown = test::peak_resident_bytes() - before;
#ifndef __SANITIZE_ADDRESS__  // which holds on to freed memory
  EXPECT_LT(grown, Index{16} << 20);
#endif
}

TEST_F(Data, EachEpochHasEverySampleOnceInAnOrderOfItsOwn) {
  const std::vector<SourceSpec> sources{
      file("x.npy", npy("<f8", {21}, bytes_of(counting(21)))),
      file("y.npy", npy("<f8", {21}, bytes_of(counting(21))), {.input = "y", .shift = 100})};
  const auto epochs = [&](std::uint64_t seed, Index rows, int ranks) {
    const Dataset data({{"x"}, {"y"}}, sources, "train", {seed, true});
    std::vector<Numbers> orders(3);
    for (Position at; at.epoch < 3;) {
      const Batch batch = data.batch_at(at, rows, 0);
      for (int rank = 0; rank < ranks; ++rank) {
        const Box box{{even_part({0, batch.rows}, ranks, rank)}};
        const Numbers x = read(data, batch, {"x", box}, DType::f32);
        const Numbers y = read(data, batch, {"y", box}, DType::f32);
        for (int i = 0; i < length(x); ++i) EXPECT_EQ(y[i], x[i] + 100);
        orders[at.epoch].insert(orders[at.epoch].end(), x.begin(), x.end());
      }
      at = data.after(batch);
    }
    return orders;
  };
  const std::vector<Numbers> orders = epochs(7, 8, 1);
  for (Numbers order : orders) {
    std::ranges::sort(order);
    EXPECT_EQ(order, counting(21));
  }
  EXPECT_EQ(std::set(orders.begin(), orders.end()).size(), 3);
  EXPECT_EQ(epochs(7, 5, 4), orders);
  EXPECT_EQ(epochs(7, 64, 3), orders);
  EXPECT_NE(epochs(8, 8, 1), orders);
}

TEST(Permutation, IsABijectionThatFavoursNoPlace) {
  for (const Index count : {1, 2, 3, 64, 65, 1000}) {
    std::set<Index> seen;
    for (Index i = 0; i < count; ++i) seen.insert(permute(i, count, 5, 0));
    EXPECT_EQ(std::ssize(seen), count);
    EXPECT_EQ(*seen.rbegin(), count - 1);
  }
  std::vector<int> firsts(5, 0);
  for (Index epoch = 0; epoch < 2000; ++epoch) ++firsts[permute(0, 5, 5, epoch)];
  for (const int times : firsts) EXPECT_NEAR(times, 400, 72);  // four standard deviations
}

TEST(RandomData, DependsOnlyOnSeedInputStepAndIndex) {
  for (const auto kind : {SourceSpec::Kind::random_normal, SourceSpec::Kind::random_integer}) {
    const Shape shape{60, 11, 15};
    const auto draw = [&](std::uint64_t seed, const char* name, const Batch& batch,
                          const Box& box) {
      const Dataset data({{name, {11, 15}}}, {{name, kind, 10}}, "train", {seed, true});
      EXPECT_FALSE(data.samples());
      return read(data, batch, {name, box}, DType::f32);
    };
    const Numbers whole = draw(1, "x", {{}, 60, 3}, Box::whole(shape));
    const Box box{{{2, 5}, {1, 10}, {3, 10}}};
    EXPECT_EQ(draw(1, "x", {{0, 77}, 5, 3}, box), cut(whole, shape, box));
    EXPECT_NE(draw(2, "x", {{}, 60, 3}, box), cut(whole, shape, box));
    EXPECT_NE(draw(1, "y", {{}, 60, 3}, box), cut(whole, shape, box));
    EXPECT_NE(draw(1, "x", {{}, 60, 4}, box), cut(whole, shape, box));

    const bool normal = kind == SourceSpec::Kind::random_normal;
    const double mean = std::accumulate(whole.begin(), whole.end(), 0.0) / length(whole);
    const double square = std::inner_product(whole.begin(), whole.end(), whole.begin(), 0.0);
    const double deviation = normal ? 1 : std::sqrt(8.25);
    EXPECT_NEAR(mean, normal ? 0 : 4.5, 0.04 * deviation);
    EXPECT_NEAR(std::sqrt(square / length(whole) - mean * mean), deviation, 0.03 * deviation);
  }
}

TEST(RandomData, NormalsAreTheBoxMullerTransformOfPhilox) {
  constexpr Index kFirst = (Index{1} << 40) + 3;
  std::vector<float> drawn(200'001);
  draw_normals(7, 5, kFirst, length(drawn), drawn.data());
  for (Index i = kFirst; i < kFirst + length(drawn); ++i) {
    const PhiloxBlock block = philox(7, i / 4, 5);
    const double u = unit_interval(i % 4 < 2 ? block.a : block.c);
    const double angle = 2 * std::numbers::pi * unit_interval(i % 4 < 2 ? block.b : block.d);
    const double radius = std::sqrt(-2 * std::log(u));
    // The second term is for the rounding of a u near 1.
    ASSERT_NEAR(drawn[i - kFirst], radius * (i % 2 == 0 ? std::cos(angle) : std::sin(angle)),
                4e-7 * radius + 1e-7 / radius)
        << i;
  }
}

TEST_F(Data, TheLoaderGivesWhatWasAskedWhateverWasPrefetched) {
  const Dataset data({{"x", {}, DType::i32}},
                     {hdf5("a.h5", H5T_IEEE_F32LE, {6}, {0, 1, 2, 3, 4, 0.5}, {2})}, "train", {});
  Loader loader(data);
  const std::vector<InputBox> boxes{{"x", Box::whole({2})}};
  const auto first = [](const Loader::Buffers& buffers) {
    return load_element(DType::i32, buffers[0].data(), 0);
  };
  const Loader::Buffers& held = loader.fetch({{0, 0}, 2}, boxes);
  loader.prefetch({{0, 2}, 2}, boxes);
  loader.prefetch({{0, 2}, 2}, boxes);
  EXPECT_EQ(first(held), 0);
  EXPECT_EQ(first(loader.fetch({{0, 2}, 2}, {{"x", {{{1, 2}}}}})), 3);
  EXPECT_EQ(first(loader.fetch({{0, 2}, 2}, boxes)), 2);
  loader.prefetch({{0, 4}, 2}, boxes);
  EXPECT_EQ(first(loader.fetch({{0, 1}, 2}, boxes)), 1);
  EXPECT_THAT(refusal([&] { loader.fetch({{0, 4}, 2}, boxes); }), HasSubstr("sample 5"));
  loader.prefetch({{0, 4}, 2}, boxes);
}

TEST(Pieces, CoverAnyRangeOfAShardInOrderWithinTheLimit) {
  const Shape shape{4, 5, 6};
  const Box box{{{1, 4}, {1, 5}, {2, 5}}};
  const Numbers shard = cut(counting(120), shape, box);
  for (const Index limit : {1, 2, 7, 13, 100}) {
    for (const Range range :
         {Range{0, 36}, Range{1, 35}, Range{13, 14}, Range{11, 26}, Range{5, 5}}) {
      Numbers seen;
      for (const Piece& piece : cut_into_pieces(box, range, limit)) {
        EXPECT_LE(piece.box.volume(), limit);
        EXPECT_EQ(piece.first, range.lo + length(seen));
        for (const double value : cut(counting(120), shape, piece.box)) seen.push_back(value);
      }
      EXPECT_EQ(seen, Numbers(shard.begin() + range.lo, shard.begin() + range.hi));
    }
  }
}

TEST(Checksum, SeesSwapsSignsAndPlacesPastFourBillion) {
  const auto of = [](const std::vector<float>& values, Index first = 0) {
    return checksum({{{first, first + 2}}}, {Index{1} << 33}, 4, values.data());
  };
  const std::set sums{of({1, 2}), of({2, 1}), of({-1, -2}), of({0, 0}), of({1, 2}, Index{1} << 32)};
  EXPECT_EQ(sums.size(), 5);
}

}  // namespace
}  // namespace weft::io
