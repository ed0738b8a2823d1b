// Reads a run's TensorBoard files with a decoder that shares nothing with their writer.
#include <cstring>
#include <map>

#include "cli/expect.hpp"

namespace weft::test {
namespace {

template <class T>
T take(std::string_view& bytes) {
  const std::string part(bytes.substr(0, sizeof(T)));
  if (part.size() < sizeof(T)) throw std::runtime_error("a record is cut short");
  T value{};
  std::memcpy(&value, part.data(), sizeof(T));
  bytes.remove_prefix(sizeof(T));
  return value;
}

std::uint32_t crc32c(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const char c : bytes) {
    crc ^= static_cast<unsigned char>(c);
    for (int bit = 0; bit < 8; ++bit) crc = (crc & 1) != 0 ? (crc >> 1) ^ 0x82f63b78 : crc >> 1;
  }
  return ~crc;
}

std::string_view take_checked(std::string_view& bytes, std::size_t size) {
  const std::string_view part = bytes.substr(0, size);
  bytes = bytes.substr(size);
  const std::uint32_t crc = crc32c(part);
  EXPECT_EQ(take<std::uint32_t>(bytes), ((crc >> 15) | (crc << 17)) + 0xa282ead8);
  return part;
}

std::uint64_t take_varint(std::string_view& bytes) {
  const std::uint64_t byte = take<std::uint8_t>(bytes);
  return byte < 128 ? byte : byte - 128 + 128 * take_varint(bytes);
}

// A protocol buffer's fields by number.
struct Message {
  std::map<std::uint64_t, double> numbers;
  std::map<std::uint64_t, Words> texts;

  explicit Message(std::string_view bytes) {
    while (!bytes.empty()) {
      const std::uint64_t key = take_varint(bytes);
      if (key % 8 == 0) numbers[key / 8] = static_cast<double>(take_varint(bytes));
      if (key % 8 == 1) numbers[key / 8] = take<double>(bytes);
      if (key % 8 == 5) numbers[key / 8] = take<float>(bytes);
      if (key % 8 != 2) continue;
      const std::uint64_t size = take_varint(bytes);
      texts[key / 8].emplace_back(bytes.substr(0, size));
      bytes = bytes.substr(size);
    }
  }
};

using Scalars = std::map<std::string, std::vector<std::pair<double, double>>>;

// The files hold what metrics.jsonl does, and their sessions start at these steps.
void expect_mirror(const Workspace& space, const std::vector<double>& starts) {
  Scalars found;
  std::vector<double> sessions;
  for (const std::string& name : space.files("run/tensorboard")) {
    EXPECT_TRUE(name.starts_with("events.out.tfevents."));
    const std::string file = space.read("run/tensorboard/" + name);
    for (std::string_view rest = file; !rest.empty();) {
      const bool first = rest.size() == file.size();
      std::string_view size = take_checked(rest, 8);
      Message event(take_checked(rest, take<std::uint64_t>(size)));
      EXPECT_GT(event.numbers[1], 1e9);
      EXPECT_EQ(event.texts[3], first ? Words{"brain.Event:2"} : Words{});
      if (event.texts[7] == Words{"\x08\x01"}) sessions.push_back(event.numbers[2]);
      for (const std::string& summary : event.texts[5]) {
        Message values(summary);
        for (const std::string& bytes : values.texts[1]) {
          const Message value(bytes);
          found[value.texts.at(1).at(0)].emplace_back(event.numbers[2], value.numbers.at(2));
        }
      }
    }
  }
  Scalars logged;
  for (const std::string split : {"train", "test"}) {
    for (const MetricsLine& line : space.metrics(split)) {
      for (const auto& [name, value] : line.values)
        logged[(split + "/").append(name)].emplace_back(line.step, static_cast<float>(value));
    }
  }
  EXPECT_TRUE(found.contains("train/loss") && found.contains("test/accuracy"));
  EXPECT_EQ(found, logged);
  EXPECT_EQ(sessions, starts);
}

TEST(TensorBoard, FilesMirrorTheMetricsAcrossResumes) {
  ASSERT_EQ(crc32c("123456789"), 0xe3069283);
  const Workspace space;
  const auto train_to = [&](int steps) {
    return ends(space.train(1, {"train.steps=" + std::to_string(steps), "train.eval_every=65",
                                "output.checkpoint_every=130"}),
                0);
  };
  ASSERT_TRUE(train_to(140));
  expect_mirror(space, {1});
  ASSERT_TRUE(train_to(140));
  expect_mirror(space, {1});

  // The run goes back to step 130.
  std::filesystem::remove(space / "run/checkpoints" / step_file(140));
  ASSERT_TRUE(train_to(135));
  expect_mirror(space, {1, 131});

  // A kill has left half a record.
  const std::string last = "run/tensorboard/" + space.files("run/tensorboard").back();
  space.write(last, space.read(last) + space.read(last).substr(0, 20));
  ASSERT_TRUE(train_to(137));
  expect_mirror(space, {1, 131, 136});

  std::filesystem::remove_all(space / "run/checkpoints");
  ASSERT_TRUE(train_to(3));
  expect_mirror(space, {1});
}

}  // namespace
}  // namespace weft::test
