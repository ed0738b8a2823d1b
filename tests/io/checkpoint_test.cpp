#include "weft/io/checkpoint.hpp"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include <csignal>
#include <deque>

#include "io/files.hpp"
#include "support/command.hpp"
#include "weft/comm/agreed_error.hpp"
#include "weft/comm/world.hpp"
#include "weft/io/weights.hpp"

namespace weft::io {
namespace {

namespace fs = std::filesystem;
using test::bytes_of;
using test::refusal;
using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Numbers = std::vector<double>;

enum class Layout : std::uint8_t { replicated, rows, columns, column_pairs, last_rank };

// Exact in every dtype.
double value_at(Index index) { return static_cast<double>(index * 37 % 251 - 125); }

// Tensors on this rank, with the memory of their shards.
class State {
 public:
  State(const comm::World& world, Layout layout, const std::vector<StoredTensor>& tensors) {
    for (const StoredTensor& tensor : tensors) {
      TensorShard shard{tensor.name,  tensor.section, tensor.dtype,
                        tensor.shape, true,           Box::whole(tensor.shape)};
      const int ranks = world.size();
      const int rank = world.rank();
      if (layout == Layout::last_rank) {
        shard.held = rank == ranks - 1;
      } else if (layout == Layout::replicated || tensor.shape.empty()) {
        shard.replica = rank;
        shard.replicas = ranks;
      } else {
        shard.replicas = layout == Layout::column_pairs && ranks % 2 == 0 ? 2 : 1;
        shard.replica = rank % shard.replicas;
        Range& range = layout == Layout::rows ? shard.box.ranges.front() : shard.box.ranges.back();
        range = even_part(range, ranks / shard.replicas, rank / shard.replicas);
      }
      shard.data = memory_.emplace_back(shard.box.volume() * size_of(shard.dtype)).data();
      shards.push_back(shard);
    }
  }

  State& fill() {
    for (const TensorShard& shard : shards) {
      each(shard, [&](Index local, Index global) {
        store_element(shard.dtype, shard.data, local, value_at(global));
      });
    }
    return *this;
  }

  // How many of this rank's elements of a tensor differ from `expected`.
  Index wrong(int tensor, const std::function<double(Index)>& expected = value_at) const {
    const TensorShard& shard = shards[tensor];
    Index count = 0;
    each(shard, [&](Index local, Index global) {
      count += load_element(shard.dtype, shard.data, local) != expected(global) ? 1 : 0;
    });
    return count;
  }

  std::vector<TensorShard> shards;

 private:
  static void each(const TensorShard& shard, const std::function<void(Index, Index)>& visit) {
    if (!shard.held) return;
    const Shape strides = dense_strides(shard.global_shape);
    const Index count = shard.box.volume();
    for (Index local = 0; local < count; ++local) {
      Index global = 0;
      Index rest = local;
      for (int d = length(strides) - 1; d >= 0; --d) {
        const Range range = shard.box.ranges[d];
        global += (range.lo + rest % range.size()) * strides[d];
        rest /= range.size();
      }
      visit(local, global);
    }
  }

  std::deque<std::vector<std::byte>> memory_;
};

class Files : public testing::Test {
 protected:
  Files() {
    if (world.is_root()) directory.emplace();
    folder = world.broadcast(world.is_root() ? directory->path().string() : "");
    path = folder + "/file.h5";
  }
  ~Files() override { world.barrier(); }

  void on_root(const std::function<void()>& work) const {
    world.barrier();
    world.together([&] {
      if (world.is_root()) work();
    });
  }

  void save(const std::vector<StoredTensor>& tensors, Layout layout = Layout::rows) {
    write_checkpoint(world, path, metadata, State(world, layout, tensors).fill().shards, host_copy);
  }

  // "sound", "damaged" or "refused". What is read without an error must be what was saved.
  std::string outcome(const std::vector<StoredTensor>& tensors) {
    try {
      EXPECT_EQ(read_contents(world, path).metadata, metadata);
      const State state(world, Layout::rows, tensors);
      read_checkpoint(world, path, state.shards, host_copy);
      for (int i = 0; i < length(tensors); ++i) EXPECT_EQ(state.wrong(i), 0) << tensors[i].name;
    } catch (const comm::AgreedInputError& error) {
      return dynamic_cast<const Damaged*>(&error) != nullptr ? "damaged" : "refused";
    }
    return "sound";
  }

  comm::World world{MPI_COMM_WORLD};
  std::optional<test::TemporaryDirectory> directory;
  std::string folder;
  std::string path;
  Metadata metadata{.step = 12,
                    .position = {3, Index{1} << 40},
                    .schedule_length = 100,
                    .best = BestMetric{"accuracy", 0.1, 8},
                    .deck = "model: []  # é\n",
                    .identity = {"x: input", "up: linear"}};
  const std::vector<StoredTensor> small{{"up.weight", Section::params, DType::f32, {5, 7}},
                                        {"up.bias", Section::params, DType::bf16, {2}},
                                        {"norm.mean", Section::buffers, DType::f64, {3, 2, 5}},
                                        {"up.weight:steps", Section::optimizer, DType::i64, {}}};
};

using Checkpoint = Files;

TEST_F(Checkpoint, AnyLayoutLoadsWhatAnyOtherSavedWithTheSameChecksums) {
  std::vector<StoredTensor> tensors = small;
  tensors.push_back({"shared", Section::params, DType::f64, {151, 223}});  // by several replicas
  const auto layouts = {Layout::replicated, Layout::rows, Layout::columns, Layout::column_pairs,
                        Layout::last_rank};
  std::vector<std::uint64_t> first;
  for (const Layout saved : layouts) {
    save(tensors, saved);
    const Contents contents = read_contents(world, path);
    EXPECT_EQ(contents.metadata, metadata);
    std::vector<std::uint64_t> sums;
    sums.reserve(tensors.size());
    for (const StoredTensor& tensor : contents.tensors) sums.push_back(tensor.checksum);
    if (first.empty()) first = sums;
    EXPECT_EQ(sums, first);
    EXPECT_THAT(damaged_tensors(world, path), ElementsAre());
    for (const Layout loaded : layouts) {
      const State state(world, loaded, tensors);
      read_checkpoint(world, path, state.shards, host_copy);
      for (int i = 0; i < length(tensors); ++i) EXPECT_EQ(state.wrong(i), 0) << tensors[i].name;
    }
  }
  on_root([&] {
    EXPECT_EQ(test::read_hdf5(path, "/params/up.bias"), (test::Values{{2}, {-125, -88}}));
    EXPECT_EQ(test::read_hdf5(path, "/buffers/norm.mean").values[29], value_at(29));
    EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  });
}

TEST_F(Checkpoint, ColumnsLargerThanAPieceAreWrittenInRounds) {
  const std::vector<StoredTensor> tall{{"tall", Section::params, DType::f64, {3, 733, 800}}};
  save(tall, Layout::columns);
  EXPECT_EQ(outcome(tall), "sound");
}

TEST_F(Checkpoint, ConvertsFloatsAndNamesWhatDoesNotFit) {
  save(small);
  const auto load = [&](const StoredTensor& tensor) {
    const State state(world, Layout::columns, {tensor});
    read_checkpoint(world, path, state.shards, host_copy);
    EXPECT_EQ(state.wrong(0), 0);
  };
  load({"up.weight", Section::params, DType::f64, {5, 7}});
  EXPECT_THAT(refusal([&] { load({"up.weight", Section::params, DType::f32, {7, 5}}); }),
              AllOf(HasSubstr("[5, 7]"), HasSubstr("[7, 5]")));
  EXPECT_THAT(refusal([&] { load({"down.weight"}); }), HasSubstr("no /params/down.weight"));
}

TEST_F(Checkpoint, AFlippedByteIsNoticedOrHarmless) {
  save(small);
  const auto size = static_cast<Index>(fs::file_size(path));
  int noticed = 0;
  for (Index offset = 0; offset < size; offset += world.size() == 1 ? 5 : 211) {
    on_root([&] { test::flip_byte(path, offset); });
    const std::string result = outcome(small);
    EXPECT_NE(result, "refused") << offset;
    noticed += result == "damaged" ? 1 : 0;
    on_root([&] { test::flip_byte(path, offset); });
  }
  EXPECT_GT(noticed, 5);
  EXPECT_EQ(outcome(small), "sound");
}

TEST_F(Checkpoint, DamageIsNamedAndNeverCopied) {
  save(small);
  on_root([&] {
    const std::size_t at = test::read_file(path).find(bytes_of<float>({-125, -88, -51}));
    test::flip_byte(path, static_cast<Index>(at) + 50);
  });
  EXPECT_EQ(outcome(small), "damaged");
  EXPECT_THAT(damaged_tensors(world, path), ElementsAre("up.weight"));
  EXPECT_THAT(refusal([&] { copy_checkpoint(world, path, folder + "/copy.h5", metadata, small); }),
              HasSubstr("/params/up.weight does not match its checksum"));
  const State state(world, Layout::rows, small);
  EXPECT_THAT(refusal([&] { load_weights(world, {path}, state.shards, host_copy); }),
              HasSubstr("'up.weight' does not match its checksum"));
  on_root([&] {
    EXPECT_THAT(refusal([&] { write_safetensors(path, folder + "/copy.safetensors", small); }),
                HasSubstr("checksum"));
    EXPECT_EQ(std::distance(fs::directory_iterator(folder), {}), 1);
  });
}

TEST_F(Checkpoint, TruncationAndAlteredMetadataAreDamage) {
  save(small);
  on_root([&] { test::set_attribute(path, "step", 13); });
  EXPECT_EQ(outcome(small), "damaged");
  save(small);
  const std::uintmax_t size = fs::file_size(path);
  for (const std::uintmax_t left : {size - 1, size / 2, std::uintmax_t{20}, std::uintmax_t{0}}) {
    on_root([&] { fs::resize_file(path, left); });
    EXPECT_EQ(outcome(small), "damaged") << left;
  }
}

TEST_F(Checkpoint, MissingForeignAndNewerFilesAreRefusedButNotDamaged) {
  EXPECT_EQ(outcome(small), "refused");
  on_root([&] { test::add_hdf5(path, "/x", H5T_IEEE_F32LE, {1}, {1}); });
  EXPECT_EQ(outcome(small), "refused");
  save(small);
  on_root([&] { test::set_attribute(path, "format_version", 2); });
  EXPECT_EQ(outcome(small), "refused");
  EXPECT_THAT(refusal([&] { read_contents(world, path); }), HasSubstr("format version 2"));
}

TEST_F(Checkpoint, AFailedSaveFailsOnAllRanksAndLeavesTheOldFile) {
  save(small);
  const std::vector<StoredTensor> large{{"large", Section::params, DType::f64, {200, 200}}};
  const auto previous = std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  // On rank 0 a limit stops the file from being made or sized. On another, it fails a write.
  for (const auto& [rank, bytes] : {std::pair{0, 100}, {0, 100000}, {world.size() - 1, 100000}}) {
    const rlimit limit{static_cast<rlim_t>(bytes), usual.rlim_max};
    if (world.rank() == rank) setrlimit(RLIMIT_FSIZE, &limit);
    std::string message;
    try {
      save(large);
    } catch (const comm::AgreedError& error) {
      message = error.what();
    }
    setrlimit(RLIMIT_FSIZE, &usual);
    EXPECT_THAT(message, HasSubstr("cannot write " + path));
    EXPECT_FALSE(fs::exists(path + kPartialSuffix));
    EXPECT_EQ(outcome(small), "sound");
  }
  std::signal(SIGXFSZ, previous);

  const Copy fails = [](void*, const void*, std::size_t) { throw Error("device lost"); };
  const State state(world, Layout::columns, large);
  EXPECT_THROW(
      write_checkpoint(world, path, metadata, state.shards, world.is_root() ? fails : host_copy),
      comm::AgreedError);
  EXPECT_THROW(write_checkpoint(world, folder + "/absent/file.h5", metadata, {}, host_copy),
               comm::AgreedError);
  EXPECT_EQ(outcome(small), "sound");
}

TEST_F(Checkpoint, ManyTensorsAndALongOddPathWork) {
  const std::string deep = folder + "/é a:b" + std::string(150, 'x') + "/" + std::string(150, 'y');
  on_root([&] { fs::create_directories(deep); });
  path = deep + "/file.h5";
  std::vector<StoredTensor> tensors(300, small[1]);
  for (int i = 0; i < length(tensors); ++i) tensors[i].name += std::to_string(i);
  metadata = {
      .kind = Metadata::Kind::model, .deck = std::string(100000, '#'), .outputs = {"a", "b"}};
  save(tensors);
  EXPECT_EQ(outcome(tensors), "sound");
}

constexpr Index kHuge = (Index{1} << 31) + 1;

// Writes and reads 4 GiB, so it runs only with --gtest_also_run_disabled_tests.
TEST_F(Checkpoint, DISABLED_AWholeTensorOfMoreThanTwoBillionElementsSurvives) {
  const Range range = even_part({0, kHuge}, world.size(), world.rank());
  // Pages that are only read take no memory.
  void* memory = mmap(nullptr, range.size() * 2, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  store_element(DType::bf16, memory, range.size() - 1, 7);
  const TensorShard shard{"huge", Section::params, DType::bf16, {kHuge}, true, {{range}}, 0,
                          1,      memory};
  write_checkpoint(world, path, metadata, {shard}, host_copy);
  read_checkpoint(world, path, {shard}, [](void* to, const void* from, std::size_t bytes) {
    EXPECT_EQ(std::memcmp(to, from, bytes), 0);
  });
  munmap(memory, range.size() * 2);
}

class Weights : public Files {
 protected:
  void put(const std::string& header, const std::string& data) {
    path = folder + "/file.safetensors";
    on_root([&] { directory->write("file.safetensors", test::safetensors(header, data)); });
  }

  // Tensors of two F32 elements, 1 and 2.
  void put(const std::vector<std::string>& names) {
    std::string header;
    for (const std::string& name : names) {
      header += (header.empty() ? "{\"" : ",\"") + name +
                R"(": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]})";
    }
    put(header + "}", bytes_of<float>({1, 2}));
  }

  std::string load(WeightOptions options = {}) {
    options.file = path;
    std::string log;
    const std::string error = refusal([&] {
      for (const auto& line : load_weights(world, options, model.shards, host_copy))
        log += line + "\n";
    });
    return log.empty() ? "error: " + error : log;
  }

  bool loaded(int tensor) const {
    return model.wrong(tensor, [](Index i) { return static_cast<double>(i + 1); }) == 0;
  }

  State model{world,
              Layout::rows,
              {{"a.weight", Section::params, DType::f32, {2}},
               {"b.weight", Section::params, DType::f32, {2}},
               {"n.running_mean", Section::buffers, DType::f32, {2}},
               {"a.weight:exp_avg", Section::optimizer, DType::f32, {2}}}};
};

TEST_F(Weights, SafetensorsOfEveryFloatTypeLoad) {
  put(R"({"__metadata__": {"format": "pt"},
          "a.weight": {"dtype": "F16", "shape": [2], "data_offsets": [16, 20]},
          "b.weight": {"dtype": "BF16", "shape": [2], "data_offsets": [20, 24]},
          "n.running_mean": {"dtype": "F64", "shape": [2], "data_offsets": [0, 16]},
          "n.num_batches_tracked": {"dtype": "I64", "shape": [], "data_offsets": [24, 32]}})",
      bytes_of<double>({1, 2}) + bytes_of<std::uint16_t>({0x3C00, 0x4000, 0x3F80, 0x4000}) +
          bytes_of<Index>({9}));
  EXPECT_THAT(load(), HasSubstr("loaded 3 tensors"));
  EXPECT_TRUE(loaded(0) && loaded(1) && loaded(2));
}

TEST_F(Weights, AnyHdf5FileLoadsAndBuffersAreOptional) {
  on_root([&] {
    test::add_hdf5(path, "/params/a.weight", H5T_IEEE_F64BE, {2}, {1, 2});
    test::add_hdf5(path, "/params/b.weight", H5T_IEEE_F32LE, {2}, {1, 2}, {1});
    test::add_hdf5(path, "/notes/other", H5T_IEEE_F32LE, {1}, {0});
  });
  model.fill();
  EXPECT_THAT(load(), HasSubstr("loaded 2 tensors"));
  EXPECT_TRUE(loaded(0) && loaded(1));
  EXPECT_EQ(model.wrong(2) + model.wrong(3), 0);
}

TEST_F(Weights, MissingAndExtraNamesAreListedAndMayBeAccepted) {
  put({"a.weight", "c.weight", "c.bias"});
  EXPECT_THAT(load(), AllOf(HasSubstr("error"), HasSubstr("missing from the file: b.weight"),
                            HasSubstr("extra in the file: c.bias, c.weight")));
  EXPECT_THAT(refusal([&] { check_weights({path}, model.shards); }), HasSubstr("b.weight"));
  model.fill();
  EXPECT_THAT(load({.strict = false}),
              AllOf(Not(HasSubstr("error")), HasSubstr("b.weight"), HasSubstr("c.bias")));
  EXPECT_TRUE(loaded(0));
  EXPECT_EQ(model.wrong(1), 0);
  EXPECT_THAT(load({.skip = {"b.*", "c"}}), HasSubstr("loaded 1 tensors"));
  EXPECT_THAT(load({.skip = {"b.wieght"}}), HasSubstr("did you mean 'b.weight'"));
  put({"model.a.weight", "model.b.weight"});
  EXPECT_THAT(load({.strict = false}), HasSubstr("does not fit"));
}

TEST_F(Weights, AnotherShapeIsRefusedUnlessSkipped) {
  put(R"({"a.weight": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
          "b.weight": {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}})",
      bytes_of<float>({1, 2}));
  EXPECT_THAT(load({.strict = false}), HasSubstr("'b.weight' has shape [1, 2]"));
  model.fill();
  EXPECT_THAT(load({.skip = {"b.weight"}}), HasSubstr("skipped, and so fresh: b.weight"));
  EXPECT_EQ(model.wrong(1), 0);
}

TEST_F(Weights, ATiedWeightMayHaveEitherNameOrBoth) {
  const WeightOptions tied{.ties = {{"head.weight", "a.weight"}}};
  put({"head.weight", "b.weight"});
  EXPECT_THAT(load(tied), HasSubstr("loaded 2 tensors"));
  EXPECT_TRUE(loaded(0));
  put({"a.weight", "head.weight", "b.weight"});
  EXPECT_THAT(load(tied), HasSubstr("loaded 2 tensors"));
  put(R"({"a.weight": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
          "b.weight": {"dtype": "F32", "shape": [2], "data_offsets": [0, 8]},
          "head.weight": {"dtype": "F32", "shape": [2], "data_offsets": [4, 12]}})",
      bytes_of<float>({1, 2, 3}));
  EXPECT_THAT(load(tied), HasSubstr("one weight in the model, but differ"));
}

TEST_F(Weights, BadSafetensorsAreRefusedWithTheCause) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"dtype": "F32", "shape": [2], "data_offsets": [4, 12]})", "truncated"},
      {R"({"dtype": "F32", "shape": [2], "data_offsets": [0, 4]})", "has 4 bytes"},
      {R"({"dtype": "F8_E4M3", "shape": [2], "data_offsets": [0, 2]})", "F8_E4M3"},
      {R"({"dtype": "F32", "shape": [-2], "data_offsets": [0, 8]})", "damaged"},
      {R"({"dtype": "F32", "shape": [2]})", "damaged"},
      {"7", "damaged"},
      {std::string(100000, '['), "damaged"}};
  for (const auto& [entry, cause] : cases) {
    put(R"({"a.weight": )" + entry + "}", std::string(8, '\0'));
    EXPECT_THAT(load({.strict = false}), HasSubstr(cause));
  }
  put("", "some other kind of file");
  EXPECT_THAT(load(), HasSubstr("neither an HDF5 nor a safetensors file"));
}

TEST_F(Weights, ACheckpointAndItsSafetensorsBothLoad) {
  save(small);
  on_root([&] {
    write_safetensors(path, folder + "/out.safetensors", {small[1], small[0], small[2]});
  });
  for (const std::string& file : {path, folder + "/out.safetensors"}) {
    const State state(world, Layout::column_pairs, small);
    load_weights(world, {file}, state.shards, host_copy);
    EXPECT_EQ(state.wrong(0) + state.wrong(1) + state.wrong(2), 0);
    EXPECT_EQ(state.wrong(3, [](Index) { return 0.0; }), 0);
  }
}

TEST_F(Weights, TheEndOfATensorOfMoreThanTwoBillionElementsIsReadAndWritten) {
  put(R"({"huge": {"dtype": "BF16", "shape": [2147483649], "data_offsets": [0, 4294967298]}})", "");
  on_root([&] {
    test::overwrite(path, static_cast<Index>(fs::file_size(path)) + 2 * (kHuge - 2),
                    bytes_of<std::uint16_t>({0x3F80, 0x4000}));
  });
  std::vector<BFloat16> end(3, BFloat16(9));
  const TensorShard shard{"huge",    Section::params,        DType::bf16,  {kHuge},
                          true,      {{{kHuge - 3, kHuge}}}, world.rank(), world.size(),
                          end.data()};
  const std::string expected = bytes_of<std::uint16_t>({0, 0x3F80, 0x4000});
  load_weights(world, {path}, {shard}, host_copy);
  EXPECT_EQ(bytes_of(end), expected);

  // The space is claimed, though only these elements are written.
  if (world.broadcast(fs::space(folder).available < 4 * kHuge ? "full" : "") == "full") {
    GTEST_SKIP() << "needs 8 GiB of free disk space";
  }
  write_checkpoint(world, folder + "/huge.h5", metadata, {shard}, host_copy);
  std::ranges::fill(end, BFloat16(9));
  read_checkpoint(world, folder + "/huge.h5", {shard}, host_copy);
  EXPECT_EQ(bytes_of(end), expected);
}

}  // namespace
}  // namespace weft::io
