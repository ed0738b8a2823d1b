// An event file is a series of TFRecords, each of which holds a protocol buffer `Event`.
#include "weft/train/events.hpp"

#include <fcntl.h>
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <bit>
#include <charconv>
#include <chrono>
#include <cstring>

#include "weft/train/metrics.hpp"

namespace weft::train {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kPrefix = "events.out.tfevents.";
constexpr std::string_view kSuffix = ".weft";

// Each is a field's number times 8, plus its wire type.
constexpr char kWallTime = 0x09;     // Event
constexpr char kStep = 0x10;         // Event
constexpr char kFileVersion = 0x1a;  // Event
constexpr char kSummary = 0x2a;      // Event
constexpr char kSessionLog = 0x3a;   // Event
constexpr char kStatus = 0x08;       // SessionLog
constexpr char kValue = 0x0a;        // Summary
constexpr char kTag = 0x0a;          // Summary.Value
constexpr char kSimpleValue = 0x15;  // Summary.Value
constexpr char kStarted = 1;         // SessionLog.Status

constexpr std::size_t kHead = 12;    // of a record: its length, and the checksum of that
constexpr std::size_t kStepAt = 10;  // in the events that are written here

static_assert(std::endian::native == std::endian::little);

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(T)};
}

// CRC-32C, rotated and offset as TFRecord has it. zlib's CRC has another polynomial.
std::string checksum(std::string_view bytes) {
  static constexpr auto kTable = [] {
    std::array<std::uint32_t, 256> table{};
    for (std::uint32_t byte = 0; byte < table.size(); ++byte) {
      std::uint32_t crc = byte;
      for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) * 0x82f63b78);
      table[byte] = crc;
    }
    return table;
  }();
  std::uint32_t crc = ~0U;
  for (const char c : bytes) crc = (crc >> 8) ^ kTable[(crc ^ static_cast<unsigned char>(c)) & 255];
  return bytes_of<std::uint32_t>(std::rotr(~crc, 15) + 0xa282ead8);
}

std::string framed(const std::string& payload) {
  const std::string size = bytes_of<std::uint64_t>(payload.size());
  return size + checksum(size) + payload + checksum(payload);
}

std::string varint(std::uint64_t value) {
  std::string bytes;
  for (; value >= 128; value >>= 7) bytes += static_cast<char>(value | 128);
  return bytes + static_cast<char>(value);
}

std::string delimited(char field, const std::string& bytes) {
  return field + varint(bytes.size()) + bytes;
}

std::int64_t microseconds_now() {
  using namespace std::chrono;
  return duration_cast<microseconds>(system_clock::now().time_since_epoch()).count();
}

std::string event(Index step, char field, const std::string& content) {
  return framed(kWallTime + bytes_of(1e-6 * static_cast<double>(microseconds_now())) + kStep +
                varint(step) + delimited(field, content));
}

// Up to the last sound summary that is not past `last_step`.
std::size_t bytes_to_keep(std::string_view file, Index last_step) {
  std::size_t kept = 0;
  for (std::size_t at = 0; file.size() - at > kHead;) {
    std::uint64_t size = 0;
    std::memcpy(&size, file.data() + at, sizeof(size));
    const std::string payload(file.substr(at + kHead, size));
    const std::string record = framed(payload);
    if (!file.substr(at).starts_with(record)) break;
    at += record.size();
    std::uint64_t step = 0;
    std::size_t next = kStepAt;
    for (int shift = 0; next < size && shift < 64; shift += 7) {
      const auto byte = static_cast<unsigned char>(payload[next++]);
      step |= std::uint64_t{byte & 127U} << shift;
      if (byte < 128) break;
    }
    if (next >= size || payload[next] != kSummary) continue;
    if (static_cast<Index>(step) > last_step) break;
    kept = at;
  }
  return kept;
}

}  // namespace

EventFiles::EventFiles(fs::path folder, std::optional<Index> step)
    : folder_(std::move(folder)), first_step_(step.value_or(0) + 1) {
  if (!fs::is_directory(folder_)) return;
  for (const fs::path& file : std::vector<fs::path>(fs::directory_iterator(folder_), {})) {
    const std::string name = file.filename();
    if (!name.starts_with(kPrefix) || !name.ends_with(kSuffix)) continue;
    std::int64_t stamp = 0;
    std::from_chars(name.data() + kPrefix.size(), name.data() + name.size(), stamp);
    last_stamp_ = std::max(last_stamp_, stamp);
    const std::size_t kept = step ? bytes_to_keep(read_text(file).value_or(""), *step) : 0;
    // A running TensorBoard can get stuck on a file that vanishes while it is the newest. So a file
    // is first emptied, and a later job removes it.
    if (fs::is_empty(file)) {
      fs::remove(file);
    } else if (kept < fs::file_size(file)) {
      fs::resize_file(file, kept);
    }
  }
}

void EventFiles::append(const Record& record) {
  if (!file_) {
    fs::create_directories(folder_);
    // TensorBoard reads files in the order of their names, and this node's clock may be behind.
    const std::int64_t stamp = std::max(microseconds_now(), last_stamp_ + 1);
    file_.emplace(folder_ / fmt::format("{}{:016}{}", kPrefix, stamp, kSuffix),
                  O_WRONLY | O_CREAT | O_APPEND);
    // The start of a session makes a running TensorBoard forget what it has from that step on.
    file_->write(event(0, kFileVersion, "brain.Event:2") +
                 event(first_step_, kSessionLog, {kStatus, kStarted}));
  }
  std::string summary;
  for (const Measure& measure : record.measures) {
    summary += delimited(kValue, delimited(kTag, record.split + "/" + measure.name) + kSimpleValue +
                                     bytes_of(static_cast<float>(measure.value)));
  }
  file_->write(event(record.step, kSummary, summary));
}

void EventFiles::sync() const {
  if (file_) file_->sync();
}

}  // namespace weft::train
